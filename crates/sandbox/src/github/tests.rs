use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::repo::Repo;
use super::rest::{Holder, Refusal, RestApi};
use crate::http::{Call, text};
use crate::names::{OWNER, REPOSITORY};

struct Scene {
    dir: TempDir,
    repo: Repo,
}

impl Scene {
    async fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let scene = Self { repo: Repo::new(dir.path().into()), dir };
        scene.repo.create().await.unwrap();
        fs::create_dir(scene.dir.path().join("infra")).unwrap();
        scene.write("infra/a", "old\n");
        scene.write("b", "kept\n");
        scene.repo.merge("Start", true).await.unwrap();
        scene
    }

    fn write(&self, file: &str, content: &str) {
        fs::write(self.dir.path().join(file), content).unwrap();
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.dir.path().join(file)).unwrap()
    }

    async fn ask(&self, holder: Holder, route: &str, body: Value) -> (u16, Value) {
        let (method, path) = route.split_once(' ').unwrap();
        let target = if path == "/user" { path.into() } else { format!("/repos/{REPOSITORY}{path}") };
        let api = RestApi { repo: &self.repo, origin: "http://127.0.0.1", shows_approvals: true };
        let call = Call::new(method.parse().unwrap(), &target, body.to_string());
        let reply = api.answer(holder, &call).await.unwrap_or_else(Refusal::reply);
        (reply.status, serde_json::from_slice(&reply.body).unwrap())
    }

    async fn expect(&self, status: u16, route: &str, body: Value) -> Value {
        let (seen, answer) = self.ask(Holder::WritingJob, route, body).await;
        assert_eq!(seen, status, "{route}: {answer}");
        answer
    }

    async fn get(&self, path: &str) -> Value {
        self.expect(200, &format!("GET {path}"), Value::Null).await
    }

    async fn propose(&self, branch: &str, content: &str) -> Value {
        let main = self.get("/git/matching-refs/heads/main").await[0]["object"]["sha"].take();
        let base = self.get(&format!("/git/commits/{}", text(&main))).await["tree"]["sha"].take();
        let file = json!({"path": "infra/a", "mode": "100644", "type": "blob", "content": content});
        let tree = self.expect(201, "POST /git/trees", json!({"base_tree": base, "tree": [file]})).await;
        let commit = json!({"message": "Change a", "tree": tree["sha"], "parents": [main]});
        let commit = self.expect(201, "POST /git/commits", commit).await;
        let reference = json!({"ref": format!("refs/heads/{branch}"), "sha": commit["sha"]});
        self.expect(201, "POST /git/refs", reference.clone()).await;
        assert_eq!(self.expect(422, "POST /git/refs", reference).await["message"], "Reference already exists");
        let pull = json!({"title": "Change a", "body": "Why", "head": branch, "base": "main"});
        let opened = self.expect(201, "POST /pulls", pull.clone()).await;
        self.expect(422, "POST /pulls", pull).await;
        opened
    }
}

#[tokio::test]
async fn a_proposal_leaves_the_work_tree_alone_until_it_is_merged_over_a_newer_main() {
    let scene = Scene::new().await;
    assert!(scene.repo.merge_open(None).await.unwrap_err().to_string().contains("no pull request is open"));
    let pull = scene.propose("fence/a", "new\n").await;
    assert_eq!((&pull["user"]["login"], &pull["state"]), (&json!("github-actions[bot]"), &json!("open")));
    assert_eq!(scene.repo.git.run(&["status", "--porcelain"]).await.unwrap(), "");
    assert_eq!(scene.read("infra/a"), "old\n");
    assert_eq!(scene.repo.git.run(&["show", "fence/a:infra/a"]).await.unwrap(), "new");
    assert_eq!(scene.get(&format!("/pulls?head={OWNER}:fence/a")).await, json!([pull]));
    assert_eq!(scene.get(&format!("/pulls?head={OWNER}:other")).await, json!([]));
    assert_eq!(scene.get("/pulls/2/reviews").await, json!([]));

    scene.write("b", "newer\n");
    scene.repo.merge("Change b", true).await.unwrap();
    let commit = scene.repo.merge_open(None).await.unwrap();
    assert_eq!([scene.read("infra/a"), scene.read("b")], ["new\n", "newer\n"]);
    assert_eq!(scene.get(&format!("/commits/{commit}/pulls")).await[0]["number"], 2);
    assert_eq!(scene.get("/pulls/2/reviews").await[0]["commit_id"], pull["head"]["sha"]);
    assert_eq!(scene.get("/pulls").await, json!([]));
}

#[tokio::test]
async fn a_conflict_or_an_edit_in_the_way_merges_nothing() {
    let scene = Scene::new().await;
    scene.propose("first", "one\n").await;
    scene.propose("second", "two\n").await;
    scene.write("infra/a", "unsaved\n");
    assert!(scene.repo.merge_open(Some(2)).await.unwrap_err().to_string().contains("edits in the way"));
    scene.write("infra/a", "old\n");
    let merged = scene.repo.merge_open(Some(2)).await.unwrap();
    assert!(scene.repo.merge_open(None).await.unwrap_err().to_string().contains("#3 conflicts"));
    assert_eq!((scene.repo.newest().unwrap().merge_commit, scene.repo.open().len()), (merged, 1));
}

#[tokio::test]
async fn comments_are_edited_in_place_and_each_token_gets_only_as_far_as_it_may() {
    let scene = Scene::new().await;
    let (status, comment) = scene.ask(Holder::Person, "POST /issues/1/comments", json!({"body": "first"})).await;
    assert_eq!((status, &comment["user"]), (201, &scene.ask(Holder::Person, "GET /user", Value::Null).await.1));
    scene.expect(200, &format!("PATCH /issues/comments/{}", comment["id"]), json!({"body": "second"})).await;
    scene.expect(422, "POST /issues/1/comments", json!({"body": "x".repeat(65_537)})).await;
    scene.expect(403, "GET /user", Value::Null).await;
    assert_eq!(scene.ask(Holder::ReadingJob, "POST /issues/1/comments", json!({"body": "no"})).await.0, 403);
    let comments = scene.get("/issues/1/comments").await;
    assert_eq!((&comments[0]["body"], &comments[1]), (&json!("second"), &Value::Null));

    let tree = |path| json!({"tree": [{"path": path, "mode": "100644", "type": "blob", "content": "new"}]});
    scene.expect(422, "POST /git/trees", tree("../outside")).await;
    let only = scene.expect(201, "POST /git/trees", tree("only")).await;
    assert_eq!(scene.repo.git.run(&["ls-tree", "--name-only", text(&only["sha"])]).await.unwrap(), "only");
}
