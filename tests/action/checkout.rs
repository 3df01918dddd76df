use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::job::{Job, git};
use crate::mock::{OTHER, Route};

const TFVARS: &str = "repo/infra/production.tfvars";
const FENCED: &str = "0 fenced attested -";
const DIRTY: &str = "1 refused dirty-checkout apply";

/// Every file and directory below `path`, with the time of its last change.
fn listing(path: &Path) -> BTreeMap<PathBuf, SystemTime> {
    let children = fs::read_dir(path).into_iter().flatten().flat_map(|entry| listing(&entry.unwrap().path()));
    children.chain([(path.to_owned(), path.metadata().unwrap().modified().unwrap())]).collect()
}

/// Makes git read the file again, and want to refresh its index.
fn touch(path: &Path) {
    File::open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
}

fn script(job: &Job, name: &str, body: &str) -> String {
    job.write(name, &format!("#!/bin/sh\n{body}\n"));
    fs::set_permissions(job.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    job.path(name).display().to_string()
}

#[test]
fn a_modified_staged_deleted_or_untracked_file_is_dirty() {
    type Change = fn(&Job);
    let changes: [(&str, Change); 6] = [
        ("infra/production.tfvars", |job| job.write(TFVARS, "changed")),
        ("infra/production.tfvars", |job| fs::remove_file(job.path(TFVARS)).unwrap()),
        (".gitignore", |job| _ = git(&job.path("repo"), &["mv", ".gitignore", "moved"])),
        ("new.auto.tfvars", |job| {
            git(&job.path("repo"), &["config", "status.showUntrackedFiles", "no"]);
            job.write("repo/new.auto.tfvars", "");
        }),
        (".gitignore", |job| _ = git(&job.path("repo"), &["update-index", "--assume-unchanged", ".gitignore"])),
        (".gitignore", |job| _ = git(&job.path("repo"), &["update-index", "--skip-worktree", ".gitignore"])),
    ];
    for (path, change) in changes {
        let job = Job::new();
        change(&job);
        job.run().is(DIRTY).says(&format!("changed or untracked: {path}"));
        assert!(job.mock.was_never_called());
    }
}

#[test]
fn an_ignored_file_is_not_dirty() {
    let job = Job::new();
    job.write("repo/build.log", "");
    job.run().is(FENCED);
}

#[test]
fn field_git_lfs_content_is_clean_only_if_the_committed_pointer_names_it() {
    // What git-lfs 3.3 commits for the content below.
    const POINTER: &str = "version https://git-lfs.github.com/spec/v1\n\
                           oid sha256:5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03\nsize 6\n";
    let mut job = Job::new();
    job.write("repo/.gitattributes", "*.bin filter=lfs diff=lfs merge=lfs -text\n");
    job.write("repo/an image.bin", POINTER);
    job.commit_all();
    job.write("repo/an image.bin", "hello\n");
    job.run().is(FENCED);
    job.write("repo/an image.bin", "jello\n");
    job.run().is(DIRTY).says("changed or untracked: an image.bin");
    job.write("repo/an image.bin", "hello\n");
    fs::set_permissions(job.path("repo/an image.bin"), fs::Permissions::from_mode(0o755)).unwrap();
    job.run().is(DIRTY);
}

#[test]
fn another_commit_or_no_checkout_is_refused() {
    let mut job = Job::new();
    job.input("fence_commit", OTHER).run().is("1 refused checkout-elsewhere apply").says(&job.commit);
    job.input("path", "absent").run().is("1 refused no-checkout apply").says("no such directory");
    fs::remove_dir_all(job.path("repo/.git")).unwrap();
    job.write("repo/.git", "gitdir: absent");
    job.input("path", ".").run().is("1 refused no-checkout apply").says("not a git repository");
}

#[test]
fn resume_and_abort_need_neither_checkout_nor_review() {
    for (mode, confirm) in [("resume", "fence cell-1"), ("abort", "abort cell-1")] {
        let mut job = Job::new();
        fs::remove_dir_all(job.path("repo")).unwrap();
        job.input("mode", mode).input("confirm", confirm).run();
        assert_eq!(job.mock.calls(Route::Broker)[0].json()["mode"], mode);
        assert!(job.mock.calls(Route::Repository).is_empty());
    }
}

#[test]
fn field_a_checkout_of_another_user_opens_and_nothing_in_it_is_written() {
    let mut job = Job::new();
    touch(&job.path(TFVARS));
    if rustix::process::geteuid().is_root() {
        listing(&job.path("repo")).keys().for_each(|path| lchown(path, Some(1001), Some(1001)).unwrap());
    } else {
        // Only root can give files away, so git's own test switch makes it see a stranger's.
        let path = std::env::var("PATH").unwrap();
        script(&job, "git", &format!("GIT_TEST_ASSUME_DIFFERENT_OWNER=1 PATH='{path}' exec git \"$@\""));
        job.set("PATH", job.path(""));
    }
    let before = listing(&job.path("repo"));
    job.run().is(FENCED);
    assert_eq!(listing(&job.path("repo")), before);
}

#[test]
fn field_a_shallow_sparse_or_linked_checkout_opens() {
    let mut job = Job::new();
    let origin = format!("file://{}", job.path("repo").display());
    git(&job.path(""), &["clone", "--depth=1", &origin, "shallow"]);
    git(&job.path(""), &["clone", "--sparse", &origin, "sparse"]);
    git(&job.path("repo"), &["worktree", "add", "--detach", "../linked"]);
    assert!(job.path("shallow/.git/shallow").exists() && !job.path("sparse/infra").exists());
    for name in ["shallow", "sparse", "linked"] {
        job.input("path", format!("../{name}")).run().is(FENCED);
        job.write(&format!("{name}/.gitignore"), "changed");
        job.run().is(DIRTY);
    }
}

#[test]
fn no_program_that_the_repository_or_a_submodule_names_is_run() {
    let mut job = Job::new();
    job.write("repo/.gitattributes", "*.tfvars filter=spy\n");
    job.commit_all();
    let origin = job.path("repo").display().to_string();
    git(&job.path("repo"), &["-c", "protocol.file.allow=always", "submodule", "add", &origin, "module"]);
    job.commit_all();

    let spy = script(&job, "spy", &format!("touch '{}'; exit 1", job.path("ran").display()));
    for tree in ["repo", "repo/module"] {
        for (key, value) in
            [("core.fsmonitor", spy.as_str()), ("filter.spy.clean", &spy), ("filter.spy.required", "true")]
        {
            git(&job.path(tree), &["config", key, value]);
        }
        touch(&job.path(&format!("{tree}/infra/production.tfvars")));
    }
    job.run().is(FENCED);
    job.write("repo/module/infra/production.tfvars", "changed");
    job.run().is(DIRTY).says("module/infra/production.tfvars");
    assert!(!job.path("ran").exists());
}
