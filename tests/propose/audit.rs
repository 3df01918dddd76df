//! Histories that one writer can make alone, and honest ones, judged with real git. Ann and Ben may write.

use std::{path::Path, process::Command};

use cellfence_core::inputs::Inputs;
use cellfence_github::audit::Audit;
use serde_json::{Value, json};

use crate::github::BOT;
use crate::scene::{Scene, TOKEN, says};

const FILE: &str = "infra/main.tf";

struct History {
    scene: Scene,
    trusted: String,
}

/// Ann's branch of two commits, which Ben approves.
struct Pull {
    author: &'static str,
    branch: String,
    pushes: Vec<(&'static str, String)>,
    approvals: Vec<(&'static str, String)>,
    events: Value,
}

impl History {
    fn new() -> Self {
        let scene = Scene::new();
        scene.commit(&[("other/data.txt", "old")]);
        let history = Self { trusted: scene.git(&["rev-parse", "HEAD"]), scene };
        for login in ["ann", "ben", "cay", "github-actions"] {
            history.answer(&format!("/collaborators/{login}"), json!({"permission": "write"}));
        }
        history
    }

    fn answer(&self, path: &str, body: Value) {
        self.scene.server.world().scripted.insert(format!("GET {path}").leak(), (200, body));
    }

    fn commit(&self, file: &str, text: &str) -> String {
        self.scene.commit(&[(file, text)]);
        self.scene.git(&["rev-parse", "HEAD"])
    }

    /// Meanwhile the default branch moves on.
    fn branch(&self) -> Pull {
        self.scene.git(&["switch", "--create", "change"]);
        let pushes = vec![("ann", self.commit(FILE, "# a")), ("ann", self.commit("infra/more.tf", "# b"))];
        self.scene.git(&["switch", "main"]);
        self.commit("NOTES.md", "Nobody needs to review this.");
        let approvals = vec![("ben", pushes[1].1.clone())];
        Pull { author: "ann", branch: "change".into(), pushes, approvals, events: json!([]) }
    }

    fn push(&self, pull: &mut Pull, who: &'static str, change: impl FnOnce()) -> String {
        self.scene.git(&["switch", "change"]);
        change();
        pull.pushes.push((who, self.scene.git(&["rev-parse", "HEAD"])));
        self.scene.git(&["switch", "main"]);
        self.scene.git(&["rev-parse", "change"])
    }

    fn land(&self, pull: &Pull, steps: &[&str]) {
        let before = self.scene.git(&["rev-parse", "HEAD"]);
        steps.iter().for_each(|step| drop(self.scene.git(&Vec::from_iter(step.split(' ')))));
        let (side, at) = (
            |name: &str| json!({"ref": name, "sha": self.scene.git(&["rev-parse", "change"]), "repo": {"id": 42}}),
            "2030-01-01T10:00:00Z",
        );
        let merged = json!([{
            "number": 1, "user": {"login": pull.author}, "merged_at": "2030-01-01T12:00:00Z",
            "merge_commit_sha": self.scene.git(&["rev-parse", "HEAD"]), "head": side(&pull.branch), "base": side("main"),
        }]);
        for commit in self.scene.git(&["rev-list", "--first-parent", &format!("{before}..")]).lines() {
            self.answer(&format!("/commits/{commit}/pulls"), merged.clone());
            self.answer(
                &format!("/compare/{commit}...{}", self.scene.git(&["rev-parse", "change"])),
                json!({"status": "diverged"}),
            );
        }
        let head = self.scene.git(&["rev-list", "--parents", "-1", "change"]);
        let (sha, parents) = head.split_once(' ').unwrap();
        let parents = Vec::from_iter(parents.split(' ').map(|sha| json!({"sha": sha})));
        self.answer(&format!("/git/commits/{sha}"), json!({"sha": sha, "tree": {"sha": sha}, "parents": parents}));
        let review = |(login, commit): &(&str, String)| json!({"user": {"login": login}, "state": "APPROVED", "commit_id": commit, "submitted_at": at});
        self.answer("/pulls/1/reviews", pull.approvals.iter().map(review).collect());
        let push = |(number, (login, commit)): (usize, &(&str, String))| {
            let kind = if number == 0 { "branch_creation" } else { "push" };
            json!({"activity_type": kind, "actor": {"login": login}, "after": commit, "timestamp": at})
        };
        self.answer("/activity", pull.pushes.iter().enumerate().rev().map(push).collect());
        self.answer("/issues/1/events", pull.events.clone());
    }

    fn audit<T>(&self, deployed: Option<&str>, work: impl AsyncFnOnce(Audit) -> T) -> T {
        let (github, checkout) = (self.scene.github(), self.scene.path(""));
        let (trusted, deployed) =
            (self.trusted.parse().ok(), deployed.map(|it| (it.parse().unwrap(), inputs(&["infra"]))));
        let audit =
            Audit { github: &github, checkout: &checkout, required_approvals: 1, trusted, deployed, is_lenient: false };
        self.scene.server.runtime.block_on(work(audit))
    }

    /// Empty if the tip may be deployed.
    fn objections(&self, deployed: Option<&str>, paths: &[&str]) -> String {
        let tip = self.scene.git(&["rev-parse", "HEAD"]).parse().unwrap();
        match self.audit(deployed, async |audit| audit.unreviewed(&tip, &inputs(paths)).await) {
            Ok(found) => found.iter().map(ToString::to_string).collect(),
            Err(error) => error.to_string(),
        }
    }

    /// The same, and the deploy workflow's two commands must agree: they deploy the tip, or nothing.
    fn verdict(&self, deployed: Option<&str>) -> String {
        let (objections, tip) = (self.objections(deployed, &["infra"]), self.scene.git(&["rev-parse", "HEAD"]));
        let ctl = |arguments: &[&str]| {
            let mut ctl = Command::new(Path::new(env!("CARGO_BIN_EXE_cellfence")).with_file_name("cellfence-ctl"));
            ctl.args(arguments).args(["--trusted-commit", &self.trusted]).current_dir(self.scene.path(""));
            ctl.args(deployed.map(|commit| format!("--deployed={commit}")));
            let github = [("GITHUB_API_URL", self.scene.server.url.as_str()), ("GITHUB_REPOSITORY", "acme/infra")];
            ctl.envs(github).env("GITHUB_TOKEN", TOKEN).output().unwrap()
        };
        let picked = ctl(&["deploy-commit"]);
        let commit = if objections.is_empty() { tip.as_str() } else { "" };
        assert_eq!(String::from_utf8_lossy(&picked.stdout).trim(), commit, "{picked:?}");
        if !objections.is_empty() {
            let baked = ctl(&["bake", "--base=base", "--context-only=../context"]);
            let said = String::from_utf8_lossy(&baked.stderr);
            assert!(said.starts_with("refused") || said.contains("does not descend"), "{said}");
            assert!(!baked.status.success() && !self.scene.path("../context").exists());
        }
        objections
    }
}

fn inputs(paths: &[&str]) -> Inputs {
    Inputs {
        paths: paths.iter().chain(&[".cellfence/ratified"]).map(|it| (*it).to_owned()).collect(),
        ..Inputs::default()
    }
}

const SQUASH: &[&str] = &["merge --squash change", "commit --message=Squash"];

fn judged(steps: &[&str], edit: impl FnOnce(&History, &mut Pull)) -> String {
    let history = History::new();
    let mut pull = history.branch();
    edit(&history, &mut pull);
    history.land(&pull, steps);
    history.verdict(None)
}

#[test]
fn honest_merges_pass() {
    // The merge queue lands a squash or a merge commit.
    for steps in [SQUASH, &["merge --no-ff --no-edit change"], &["cherry-pick main..change"]] {
        assert_eq!(judged(steps, |_, _| {}), "", "{steps:?}");
    }
    let updated = |history: &History, pull: &mut Pull| {
        drop(history.push(pull, "ben", || drop(history.scene.git(&["merge", "--no-edit", "main"]))))
    };
    assert_eq!(judged(SQUASH, updated), "");
    let proposed = |_: &History, pull: &mut Pull| {
        let head = pull.pushes[1].1.clone();
        (pull.branch, pull.pushes) = (format!("cellfence/fence/{head}"), vec![(BOT, head)]);
    };
    assert_eq!(judged(SQUASH, proposed), "");
    let by_a_bot = |_: &History, pull: &mut Pull| {
        pull.author = BOT;
        pull.approvals.push(("cay", pull.pushes[1].1.clone()));
    };
    assert_eq!(judged(SQUASH, by_a_bot), "");
}

#[test]
fn what_one_writer_can_do_alone_does_not_pass() {
    says(&judged(SQUASH, |_, pull| pull.approvals[0].0 = BOT), "is a bot");
    says(&judged(SQUASH, |_, pull| pull.author = BOT), "expected at least 2");
    says(&judged(SQUASH, |_, pull| pull.pushes.clear()), "expected at least 2");
    let pushes_and_approves = |history: &History, pull: &mut Pull| {
        pull.approvals = vec![("ben", history.push(pull, "ben", || drop(history.commit(FILE, "# Ben's"))))];
    };
    says(&judged(SQUASH, pushes_and_approves), "expected at least 2");
    let pushes_after_approval =
        |history: &History, pull: &mut Pull| drop(history.push(pull, "ann", || drop(history.commit(FILE, "# later"))));
    says(&judged(SQUASH, pushes_after_approval), "approved an earlier commit");
    let retargets = |_: &History, pull: &mut Pull| {
        pull.events = json!([{"event": "base_ref_changed", "created_at": "2030-01-01T11:00:00Z"}])
    };
    says(&judged(SQUASH, retargets), "before the base was changed");
    let retargets_and_approves = |_: &History, pull: &mut Pull| {
        pull.events =
            json!([{"event": "base_ref_changed", "actor": {"login": "ben"}, "created_at": "2030-01-01T09:00:00Z"}]);
    };
    says(&judged(SQUASH, retargets_and_approves), "expected at least 2");
    let swaps_the_named_commit = |_: &History, pull: &mut Pull| {
        pull.branch = format!("cellfence/fence/{}", pull.pushes[1].1);
        pull.pushes.iter_mut().for_each(|(who, _)| *who = "ben");
    };
    says(&judged(SQUASH, swaps_the_named_commit), "expected at least 2");
    let by_hand = ["merge --no-ff --no-commit change", "add --all", "commit --no-edit"];
    says(
        &judged(&by_hand, |history, _| history.scene.write("infra/extra.tf", "# extra")),
        "something else than what landed",
    );
}

#[test]
fn a_direct_push_holds_up_later_merges_until_its_very_diff_is_reviewed() {
    for is_honest in [true, false] {
        let history = History::new();
        let pushed = history.commit("infra/pushed.tf", "# unreviewed");
        let mut pull = history.branch();
        let file = history.audit(None, async |audit| audit.ratification(&pushed.parse().unwrap()).await.unwrap());
        let diff = String::from_utf8(file.bytes).unwrap();
        let shown = if is_honest { diff } else { diff.replace("+# unreviewed", "+# harmless") };
        pull.approvals = vec![("ben", history.push(&mut pull, "ann", || drop(history.commit(&file.path, &shown))))];
        history.land(&pull, SQUASH);
        let objections = history.verdict(None);
        assert_eq!((objections.is_empty(), objections.starts_with(&pushed)), (is_honest, !is_honest), "{objections}");
    }
}

#[test]
fn a_new_input_is_judged_from_the_trusted_commit_and_a_branch_cannot_go_back() {
    let history = History::new();
    let deployed = history.commit("other/data.txt", "no input yet");
    history.land(&history.branch(), SQUASH);
    assert_eq!(history.objections(Some(&deployed), &["infra"]), "");
    says(&history.objections(Some(&deployed), &["infra", "other"]), &format!("{deployed} changes other/data.txt"));
    history.scene.git(&["reset", "--hard", &history.trusted]);
    says(&history.verdict(Some(&deployed)), "does not descend from the deployed commit");
}
