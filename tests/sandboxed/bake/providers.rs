//! The providers of a root's lock file, from filesystem mirrors.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use sha2::{Digest, Sha256};

use super::{Bakery, git, write};

const LOCK: &str = "plain/.terraform.lock.hcl";
const RANDOM: &str = "registry.terraform.io/hashicorp/random";
const MAC_CHECKSUM: &str = "h1:47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=";

impl Bakery {
    /// Commits a root that needs these providers, with the lock file that Terraform makes from the mirror.
    fn lock(&self, providers: &[&str], mirror: &Path) {
        self.use_mirror(mirror);
        let source = |name| format!("{name} = {{ source = \"registry.terraform.io/hashicorp/{name}\" }}\n");
        let required: String = providers.iter().map(source).collect();
        self.write("plain/main.tf", &format!("terraform {{\nrequired_providers {{\n{required}}}\n}}\n"));
        let _ = fs::remove_file(self.repo.join(LOCK));
        let mut init = Command::new("terraform");
        init.arg("init").current_dir(self.repo.join("plain")).env("TF_CLI_CONFIG_FILE", &self.cli_config);
        let output = init.env("TF_DATA_DIR", self.sandbox.dir.join("lock-data")).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        self.commit_lock(&fs::read_to_string(self.repo.join(LOCK)).unwrap());
    }

    fn commit_lock(&self, text: &str) {
        self.write(LOCK, text);
        git(&self.repo, &["add", "--force", LOCK]);
        self.merge();
    }

    /// The packages in the build context, as `NAME/VERSION`, once its roots have initialised with them alone.
    #[track_caller]
    fn baked_providers(&self, flags: &[&str]) -> Vec<String> {
        self.baked(flags);
        let dockerfile = fs::read_to_string(self.context.join("Dockerfile")).unwrap();
        let lines =
            "COPY providers/ /opt/cellfence/providers/\nENV TF_CLI_CONFIG_FILE=/opt/cellfence/providers/terraformrc";
        assert!(dockerfile.contains(lines), "{dockerfile}");
        let config = fs::read_to_string(self.context.join("providers/terraformrc")).unwrap();
        let config = config.replace("/opt/cellfence", self.context.to_str().unwrap());
        let base = self.sandbox.dir.join("empty-mirror");
        let in_image = self.sandbox.dir.join("image.tfrc");
        write(&in_image, &config.replace("/usr/local/share/cellfence/providers", base.to_str().unwrap()));
        self.check_roots(&in_image);

        let top = self.context.join("providers/mirror/registry.terraform.io/hashicorp");
        let versions = children(&top).into_iter().flat_map(|provider| children(&provider));
        versions.map(|path| path.strip_prefix(&top).unwrap().display().to_string()).collect()
    }
}

fn children(directory: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// The mirror in the CLI configuration file that `scripts/test` names with this variable.
fn mirror_of(variable: &str) -> PathBuf {
    let config = fs::read_to_string(std::env::var(variable).expect("run scripts/test")).unwrap();
    config.split('"').nth(1).unwrap().into()
}

/// The program in the only package of `random`.
fn random_in(mirror: &Path) -> PathBuf {
    let package = children(&children(&mirror.join(RANDOM))[0]).into_iter().find(|path| path.is_dir()).unwrap();
    children(&package).into_iter().find(|path| path.to_string_lossy().contains("terraform-provider-")).unwrap()
}

#[test]
fn bake_adds_the_allowed_providers_of_the_lock_file() {
    let bakery = Bakery::open();
    let config = "environment = 'production'\n[terraform]\nroot = 'plain'\ngroup_address = 'g.c[\"{cell}\"]'\n";
    bakery.write("cellfence.toml", config);
    bakery.write("plain/main.tf", "resource \"random_id\" \"a\" {}\n");
    bakery.merge();
    bakery.baked(&[]);
    assert_eq!(children(&bakery.context), ["Dockerfile", "image"].map(|name| bakery.context.join(name)));

    for (variable, google) in
        [("CELLFENCE_TEST_GOOGLE_6_CONFIG", "google/6.49.2"), ("TF_CLI_CONFIG_FILE", "google/7.33.0")]
    {
        bakery.lock(&["google", "random"], &mirror_of(variable));
        assert_eq!(bakery.baked_providers(&[]), [google, "random/3.9.0"]);
    }
    bakery.lock(&["random"], &mirror_of("TF_CLI_CONFIG_FILE"));
    let lock = fs::read_to_string(bakery.repo.join(LOCK)).unwrap();
    an_unchanged_lock_file_needs_no_download_and_a_damaged_cache_is_not_used(&bakery);
    a_lock_file_from_a_mac_works(&bakery);
    a_package_without_its_checksum_is_refused(&bakery, &lock);
    the_lock_file_chooses_versions_and_not_trust(&bakery, config);
}

fn an_unchanged_lock_file_needs_no_download_and_a_damaged_cache_is_not_used(bakery: &Bakery) {
    bakery.use_no_mirror();
    assert_eq!(bakery.baked_providers(&["--engine", "tofu"]), ["random/3.9.0"]);

    fs::write(random_in(&bakery.sandbox.dir.join("cache/cellfence/providers/mirror")), "damaged").unwrap();
    bakery.fails(&[], 2, "could not be had");
    bakery.baked(&["--base-providers"]);
    bakery.use_mirror(&mirror_of("TF_CLI_CONFIG_FILE"));
    bakery.baked(&[]);
    bakery.use_no_mirror();
    bakery.baked(&[]);
}

/// It has the checksum of every platform's zip file, as a registry lists them, but of one unpacked package only.
fn a_lock_file_from_a_mac_works(bakery: &Bakery) {
    let (program, packed) = (random_in(&mirror_of("TF_CLI_CONFIG_FILE")), bakery.sandbox.dir.join("packed"));
    let platform = program.parent().unwrap().file_name().unwrap().display();
    let zip = packed.join(RANDOM).join(format!("terraform-provider-random_3.9.0_{platform}.zip"));
    fs::create_dir_all(packed.join(RANDOM)).unwrap();
    let script = "import sys, zipfile\nwith zipfile.ZipFile(sys.argv[1], 'w') as z: z.write(sys.argv[2], sys.argv[3])";
    let mut python = Command::new(std::env::var("CELLFENCE_TEST_PYTHON").unwrap());
    python.args(["-c", script]).arg(&zip).arg(&program).arg(program.file_name().unwrap());
    assert!(python.status().unwrap().success());
    let hashes = format!("[\"{MAC_CHECKSUM}\", \"zh:{:x}\"]", Sha256::digest(fs::read(zip).unwrap()));
    bakery.commit_lock(&format!("provider \"{RANDOM}\" {{\r\n  version = \"3.9.0\"\r\n  hashes = {hashes}\r\n}}\r\n"));

    bakery.use_mirror(&mirror_of("TF_CLI_CONFIG_FILE"));
    bakery.fails(&[], 2, "providers lock -platform=linux_amd64");
    bakery.use_mirror(&packed);
    assert_eq!(bakery.baked_providers(&[]), ["random/3.9.0"]);

    // As in the deploy workflow, which starts with the providers of the image before.
    let earlier = bakery.sandbox.dir.join("earlier");
    fs::rename(bakery.context.join("providers"), &earlier).unwrap();
    bakery.use_no_mirror();
    assert_eq!(bakery.baked_providers(&["--provider-cache", earlier.to_str().unwrap()]), ["random/3.9.0"]);
}

fn a_package_without_its_checksum_is_refused(bakery: &Bakery, lock: &str) {
    bakery.use_mirror(&mirror_of("TF_CLI_CONFIG_FILE"));
    let (head, _) = lock.split_once("hashes").unwrap();
    for (text, cause) in [
        (format!("{head}hashes = [\"{MAC_CHECKSUM}\"]\n}}\n"), "fails its checksum"),
        (format!("{head}\n}}\n"), "has no checksum for"),
        (format!("<<<<<<< HEAD\n{lock}"), "merge conflict"),
    ] {
        bakery.commit_lock(&text);
        bakery.fails(&[], 2, cause);
    }
}

fn the_lock_file_chooses_versions_and_not_trust(bakery: &Bakery, config: &str) {
    let (program, mirror) = (random_in(&mirror_of("TF_CLI_CONFIG_FILE")), bakery.sandbox.dir.join("other-mirror"));
    let platform = program.parent().unwrap().file_name().unwrap();
    let package = mirror.join("registry.terraform.io/hashicorp/external/1.0.0").join(platform);
    write(&package.join("terraform-provider-external_v1.0.0"), "never run");
    bakery.lock(&["external"], &mirror);
    // Now only the lock file names it.
    bakery.write("plain/main.tf", "");
    bakery.merge();
    bakery.fails(&[], 1, "not allowed: hashicorp/external.");
    bakery.write("cellfence.toml", &format!("{config}[providers]\nallow = ['hashicorp/external']\n"));
    bakery.merge();
    assert_eq!(bakery.baked_providers(&[]), ["external/1.0.0"]);
}
