//! The example router stops sending work to a drained cell.

use std::collections::BTreeSet;

use reqwest::{Client, redirect::Policy};
use serde_json::json;

use super::{Ctl, Daemon, machine};
use crate::{
    harness::{Sandbox, binary, wait_until},
    probes::send,
};

pub fn stops_sending_work_to_a_drained_cell(sandbox: &Sandbox) {
    let program = binary("cellfence-ctl").with_file_name("examples/router");
    assert!(program.exists(), "the router is not built; run `cargo build --examples`");
    let (router, ctl) = (Daemon::start(&program, &[], &machine(sandbox, "operator")), Ctl::of(sandbox, "operator"));
    // The redirects lead off this machine, so they are read and never followed.
    let (url, client) = (router.url(), Client::builder().no_proxy().redirect(Policy::none()).build().unwrap());
    let ask = |key: &str| send(client.get(format!("{url}/work/{key}")));
    let owner = |key: &str| {
        let mut answer = None;
        wait_until("the key has an owner", || answer.insert(ask(key)).status == 307);
        answer.unwrap().json()["cell"].as_str().unwrap().to_owned()
    };
    let owners = |prefix: &str| (0..4).map(|number| owner(&format!("{prefix}-{number}"))).collect::<BTreeSet<_>>();
    let only = |cell: &str| BTreeSet::from([cell.to_owned()]);

    // The dead cell-2 cannot release its work, so neither it nor the target gets any.
    assert_eq!(ask("cell-2-tenant-1").status, 503);

    ctl.run("admission cell-1 on").exits(0);
    assert_eq!(owners("old"), only("cell-1"), "it is the emptiest");
    ctl.run("admission cell-1 off").exits(0).says("cellfence-ctl migrate cell-1 --to");
    assert_eq!((owners("old"), owners("new")), (only("cell-1"), only("cell-3")));

    ctl.run("migrate cell-1 --to cell-3").exits(0).says("Next:");
    assert_eq!(owners("old"), only("cell-3"));
    ctl.wait_for("cell-1", &json!({"assignments": 0}));
}
