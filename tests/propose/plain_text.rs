//! Other people's text stays text. [`Scene::run`] also checks every line of the log.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use serde_json::json;

use crate::github::refusal;
use crate::scene::{CONFIG, HEAD, Scene, TOKEN, says};

const HOSTILE: &str = "x @everyone\n::error::boom\r```\n````\n# boom <img src=boom> [boom](//boom) **boom** `boom` ##[error]boom | Fixes #1";

/// GitHub neither renders markup in code, nor notifies or links from there.
#[track_caller]
fn is_only_in_code(markdown: &str) {
    let (mut code, mut in_block) = (String::new(), false);
    for event in Parser::new_ext(markdown, Options::all()) {
        match event {
            Event::Start(Tag::CodeBlock(_)) => in_block = true,
            Event::End(TagEnd::CodeBlock) => in_block = false,
            Event::Code(text) => code.push_str(&text),
            Event::Text(text) if in_block => code.push_str(&text),
            other => assert!(!["boom", "@", "Fixes"].iter().any(|it| format!("{other:?}").contains(it)), "{other:?}"),
        }
    }
    for part in ["@everyone", "::error::boom", "<img src=boom>", "**boom** `boom`", "Fixes #1"] {
        says(&code, part);
    }
}

#[test]
fn a_reason_is_only_quoted() {
    let scene = Scene::new();
    is_only_in_code(&scene.run(&["propose", "fence", "cell-1", "--dry-run", "--reason", HOSTILE]).out);
    let job = [("GH_TOKEN", TOKEN), ("GITHUB_ACTOR", "Some-App[bot]")];
    scene.run_with(&["propose", "fence", "cell-1", "--repo", "acme/infra", "--reason", HOSTILE], &job);
    let world = scene.server.world();
    is_only_in_code(&world.description());
    assert_eq!(world.commit()["message"], "Fence cell-1");
    scene.git(&["check-ref-format", "--branch", world.branches.keys().next().unwrap()]);
}

#[test]
fn a_file_name_an_id_and_an_error_are_only_quoted() {
    let scene = Scene::new();
    let name = HOSTILE.replace('/', "") + ".tfvars";
    let (path, config) = (format!("infra/{name}"), HEAD.replace("\"production.tfvars\"", &json!(name).to_string()));
    let one_line = HOSTILE.replace(['\n', '\r'], " ");
    scene.commit(&[(CONFIG, &config), (&path, &format!("relay_gce_fenced_cells = [\"{one_line}\"]\n"))]);
    is_only_in_code(&scene.run(&["explain", "--comment", "7"]).out);
    is_only_in_code(scene.server.world().comments[0]["body"].as_str().unwrap());
    says(&scene.run(&["propose", "fence", "cell-1", "--dry-run"]).out, "Changes: infra/x @everyone\\n::error::");

    scene.commit(&[(&path, "[")]);
    says(&scene.run(&["explain"]).err, "\\n::error::boom");
    scene.commit(&[(&path, "")]);
    is_only_in_code(&scene.run(&["explain"]).out);
}

#[test]
fn what_github_says_is_one_harmless_line() {
    let scene = Scene::new();
    let problem = json!({"message": format!("{HOSTILE} {TOKEN}"), "errors": [{"message": "and the detail"}]});
    scene.server.world().scripted.insert("POST /pulls", (422, problem));
    let ran = scene.run(&["propose", "fence", "cell-1"]);
    assert_eq!((ran.code, ran.err.lines().count()), (1, 2), "{}", ran.err);
    says(&ran.err, "Fixes #1 ***: and the detail");

    scene.server.world().scripted.clear();
    scene.run(&["propose", "fence", "cell-1"]);
    scene.server.world().pulls[0]["title"] = json!(HOSTILE);
    assert!(!scene.run(&["propose", "fence", "cell-1"]).out.contains("boom"));

    scene.mark("\"cell-1\"", "");
    scene.server.world().scripted.insert("POST /issues", refusal(403, HOSTILE));
    assert_eq!(scene.run(&["explain", "--comment", "7"]).err.lines().count(), 1);
}
