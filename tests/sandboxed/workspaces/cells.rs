//! The cells' own root, handed over as a workspace with the strongest policy there is.

use serde_json::{Value, json};

use super::{Team, standing};
use crate::{
    leaks,
    probes::{address, edit, read_state, request, send},
};

#[test]
fn field_a_sync_of_the_cells_root_resizes_nothing_and_applies_no_empty_plan() {
    let team = Team::up();
    let keys = json!({
        "source": "remote", "module": "../infra", "policy": "full-control", "sync": {"enabled": true, "policy": "apply"},
    });
    team.claim("cells", "cells", keys);
    team.configure(&format!("[workspaces.own.cells]\nservice_account = \"{}\"", address(&team, "admin_account")));

    // The fence commit is merged and not yet applied.
    let reconciled = team.merge_and_reconcile();
    reconciled.expect("refused", "workspace-refused", "");
    assert_eq!(standing(&reconciled, "cells"), "refused UPDATED", "a state with resources is not new");
    let synced = team.only("sync", "cells");
    assert!(synced.expect("refused", "workspace-refused", "").log.contains("to-zero"), "{}", synced.log);
    team.run("prepare", "cell-1").prepared();
    team.only("sync", "cells").expect("unfinished", "workspace-deferred", "sync");
    team.run("abort", "cell-1").expect("aborted", "aborted-before-apply", "");
    team.assert_untouched("cell-1");
    team.assert_untouched("cell-2");

    edit(&team, "infra/production.tfvars", r#"["cell-1", "cell-2"]"#, "[]");
    team.call("commit", &[]);
    let before = read_state(&team, "admin").text;
    assert_eq!(standing(&team.only("sync", "cells"), "cells"), "in-sync SYNC");
    assert!(read_state(&team, "admin").text == before, "an empty plan was applied");

    // Real drift is put right, while a resize by hand is left alone.
    team.fault("version-name-edited", "cell-3");
    let corrected = team.only("sync", "cells");
    assert_eq!(standing(&corrected, "cells"), "applied SYNC");
    assert!(corrected.output("evidence").contains("update (version[0].name)"));
    team.fault("resized-by-hand", "cell-1");
    let refused = team.only("sync", "cells");
    assert!(refused.expect("refused", "workspace-refused", "").log.contains("from-zero"), "{}", refused.log);
    let truth = team.json("inspect");
    assert_eq!((&truth["cells"]["cell-1"]["live_size"], &truth["state_locked"]), (&json!(0), &Value::Bool(false)));
    leaks::assert_none(&team, &[&reconciled, &synced, &corrected, &refused]);

    // Neither workflow gets through the other service's door.
    for (identity, service) in [("requester", "workspaces"), ("reconciler", "broker")] {
        let url = address(&team, service);
        let token = team.call("token", &[identity, "--audience", &url]);
        assert_eq!(send(request("GET", &format!("{url}/readyz")).bearer_auth(token)).status, 403);
    }
}
