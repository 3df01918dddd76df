//! The manual must agree with `action.yml` and the code.
#![cfg(test)]

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use cellfence_core::{
    Reason,
    policy::{Operation, Policies, RULES},
};
use serde_json::Value;

fn read(path: impl AsRef<Path>) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

#[track_caller]
fn assert_generated(path: &str, expected: &str) {
    if std::env::var_os("CELLFENCE_UPDATE_DOCS").is_some() {
        fs::write(path, expected).unwrap();
    }
    assert!(read(path) == expected, "{path} is out of date: CELLFENCE_UPDATE_DOCS=1 scripts/test --test docs");
}

/// The first two columns of the first table under a heading of the reference, without their backticks.
fn table(heading: &str) -> Vec<(String, String)> {
    let reference = read("docs/reference.md");
    let (_, section) = reference.split_once(&format!("# {heading}\n")).unwrap();
    let rows = section.lines().skip_while(|line| !line.starts_with('|')).take_while(|line| line.starts_with('|'));
    let column = |row: &str, index| row.split('|').nth(index).unwrap().trim().replace('`', "");
    rows.skip(2).map(|row| (column(row, 1), column(row, 2))).collect()
}

fn names(heading: &str) -> BTreeSet<String> {
    let rows = table(heading);
    rows.iter().flat_map(|(names, _)| names.split(", ")).map(|name| name.trim_matches(['[', ']']).into()).collect()
}

#[test]
fn inputs_and_outputs_are_those_of_action_yml() {
    let action: Value = serde_saphyr::from_str(&read("action.yml")).unwrap();
    let input = |(name, input): (&String, &Value)| (name.clone(), input["default"].as_str().unwrap_or("").to_owned());
    let declared: BTreeSet<_> = action["inputs"].as_object().unwrap().iter().map(input).collect();
    assert_eq!(BTreeSet::from_iter(table("Action inputs")), declared);
    assert_eq!(names("Action outputs"), action["outputs"].as_object().unwrap().keys().cloned().collect());
}

fn known_keys(table: &str) -> Vec<String> {
    let error = cellfence_formats::config::read(format!("{table}\nno_such_key = 1").as_bytes()).unwrap_err();
    let listed = error.to_string().split_once("expected").unwrap().1.to_owned();
    listed.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}

#[test]
fn configuration_keys_are_those_that_the_parser_knows() {
    let tables = ["", "[terraform]", "[incident]", "[gate]", "[providers]", "[doctor]"];
    assert_eq!(names("cellfence.toml"), tables.into_iter().flat_map(known_keys).collect());
    let page = read("docs/workspaces.md");
    for key in known_keys("[workspaces]") {
        assert!(page.contains(&format!("\n| `{key}` |")), "docs/workspaces.md lacks {key}");
    }
}

#[test]
fn the_table_of_policies_is_made_from_the_code() {
    const MARK: &str = "<!-- policies -->\n";
    let row = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let line = |first: &str, cell: &dyn Fn(usize) -> String| {
        row([first.to_owned()].into_iter().chain((0..4).map(cell)).collect())
    };
    let mut table = line("", &|index| format!("`{}`", RULES[index].name)) + "|---|---|---|---|---|\n";
    table += &line("Alias", &|index| RULES[index].alias.map(|alias| format!("`{alias}`")).unwrap_or_default());
    table += &line("Weight", &|index| RULES[index].weight.to_string());
    for operation in Operation::ALL {
        let decide = |index: usize| Policies::read(Some(RULES[index].name), None, "").unwrap().decide(operation);
        table += &line(&format!("`{operation}`"), &|index| decide(index).as_str().to_owned());
    }
    let page = read("docs/workspaces.md");
    let parts: Vec<&str> = page.split(MARK).collect();
    assert_generated("docs/workspaces.md", &[parts[0], &format!("\n{table}\n"), parts[2]].join(MARK));
}

#[test]
fn settings_and_their_default_waits_are_those_that_the_services_read() {
    let director = read("crates/director/src/settings.rs") + &read("crates/director/src/auth.rs");
    let with_door = |service| read(format!("crates/{service}/src/settings.rs")) + &read("crates/service/src/door.rs");
    for (heading, source) in
        [("Broker", with_door("broker")), ("Director", director), ("Workspaces service", with_door("workspaces"))]
    {
        let is_name = |text: &&str| text.contains('_') && text.chars().all(|it| it.is_ascii_uppercase() || it == '_');
        let mut in_code: BTreeSet<String> = source.split('"').filter(is_name).map(str::to_owned).collect();
        in_code.remove("K_SERVICE");
        assert_eq!(names(heading), in_code);
        for (name, default) in
            table(heading).iter().filter(|(name, _)| source.contains(&format!("duration(\"{name}\"")))
        {
            assert!(source.contains(&format!("\"{name}\", \"{default}\"")), "{name} does not default to {default}");
        }
    }
}

#[test]
fn the_page_of_reasons_is_made_from_the_code() {
    let mut reasons = Reason::ALL.to_vec();
    reasons.sort_by(|one, other| one.code().cmp(other.code()));
    assert!(reasons.windows(2).all(|pair| pair[0].code() != pair[1].code()), "a code is used twice");
    let rows: String = reasons.iter().map(|it| format!("| `{it}` | {} | {} |\n", it.meaning(), it.advice())).collect();
    let head = "# Reasons\n\nThe `reason` of the action's outputs and of the director's refusals. A code keeps its \
                meaning in later releases.\n\n| `reason` | Meaning | What to do |\n|---|---|---|\n";
    assert_generated("docs/reasons.md", &format!("{head}{rows}"));
}

#[test]
fn openapi_descriptions_are_made_from_the_code() {
    for service in ["broker", "director", "workspaces"] {
        let binary = Path::new(env!("CARGO_BIN_EXE_cellfence")).with_file_name(format!("cellfence-{service}"));
        let printed = Command::new(binary).arg("openapi").output().expect("scripts/test builds every binary").stdout;
        assert_generated(&format!("docs/openapi/{service}.json"), &String::from_utf8(printed).unwrap());
    }
}

#[test]
fn links_between_pages_lead_somewhere() {
    let manual = fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path());
    let pages = manual.filter(|path| path.extension().is_some_and(|it| it == "md"));
    for page in pages.chain(["README.md".into(), "ARCHITECTURE.md".into()]) {
        for target in read(&page).split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next()) {
            let exists = target.contains("://") || page.parent().unwrap().join(target).exists();
            assert!(exists, "{} links to {target}", page.display());
        }
    }
}

/// All of a file under `tests`, and of any other what follows `#[cfg(test)]`.
fn test_sources(directory: &Path, text: &mut String) {
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            test_sources(&path, text);
        } else if path.extension().is_some_and(|it| it == "rs") {
            let (source, is_test) = (read(&path), path.iter().any(|part| part == "tests"));
            text.push_str(if is_test {
                &source
            } else {
                source.split_once("#[cfg(test)]").map_or("", |parts| parts.1)
            });
        }
    }
}

/// A new code must come with a test that expects it.
#[test]
fn every_reason_is_expected_by_a_test_and_names_a_next_step() {
    const STEPS: &str = "run propose merge correct check give put move keep take start point bring switch wait delete \
        find undo remove restore import change make name save grant enable apply call read stop treat have nothing";
    let mut tests = String::new();
    for directory in ["tests", "src", "crates"] {
        test_sources(Path::new(directory), &mut tests);
    }
    let words: BTreeSet<&str> = tests.split(|it: char| !it.is_ascii_alphanumeric() && it != '-').collect();
    let is_expected =
        |reason: &&Reason| words.contains(reason.code()) || tests.contains(&format!("Reason::{reason:?}"));
    assert_eq!(Vec::from_iter(Reason::ALL.iter().filter(|reason| !is_expected(reason))), Vec::<&Reason>::new());
    for reason in Reason::ALL {
        let advice = reason.advice().to_lowercase();
        let mut openings = advice.split(['.', ',', ':']).filter_map(|clause| clause.split_whitespace().next());
        assert!(openings.any(|word| STEPS.split_whitespace().any(|step| step == word)), "{reason}: {advice}");
    }
}
