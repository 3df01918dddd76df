//! Every public item of the release's libraries, by the path that it had. Never take a line out: keep the path with a
//! deprecated re-export in the crate's `compat.rs`.

#![allow(unused_imports, reason = "naming an item is the test")]

use cellfence::{
    action::main as _,
    checkout::{Checkout as _, origin as _},
    completions::print as _,
    doctor::{Finding as _, examine as _},
    github::{Commented as _, GitHub as _, PUBLIC_API as _, PullRequest as _, RepositoryName as _},
    http::{Failure as _, client as _, private_url as _},
    id_token::Credentials as _,
    init::{Action as _, Choices as _, Proposal as _, files as _, guard_step as _, propose as _},
    log::{annotate_file as _, inert as _, line as _},
    markdown::{clip as _, prose as _, text as _},
    next_step::{Revision as _, Subject as _, Workflows as _},
    propose::{
        Change as _, Choice as _, Draft as _, Explanation as _, FenceRole as _, Proposal as _, Request as _, Stop as _,
        explain as _, propose as _,
    },
    review::{
        Approval as _, Base as _, Facts as _, Head as _, Pull as _, Repository as _, RepositoryId as _, Review as _,
        State as _, User as _, Verdict as _, judge as _, landed_by as _, proposer_suffix as _,
    },
    status::{HEADINGS as _, Source as _, row as _, subject as _},
    table::aligned as _,
};
use cellfence_core::{
    Attempt as _, AttemptId as _, AttemptRef as _, Binding as _, CellId as _, Check as _, CheckStatus as _,
    Commit as _, Digest as _, Environment as _, Failure as _, GroupIdentity as _, Incarnation as _, InvalidId as _,
    Link as _, NumericId as _, Operation as _, Origin as _, Predecessor as _, Reason as _, RequestId as _, Resize as _,
    Review as _, Role as _, Route as _, Sizes as _, Stage as _, StateVersion as _, Status as _, Time as _,
    WorkKey as _,
    api::{
        audit::{Action as _, Entry as _, Event as _, History as _, Moment as _},
        broker::{
            AttemptSummary as _, CHECKUPS_PATH as _, CheckupRequest as _, LONG_POLL as _, Mode as _, Next as _,
            Outcome as _, Progress as _, PullRequestLink as _, RUNS_PATH as _, Report as _, Request as _,
            audience as _,
        },
        director::{
            Admission as _, Assign as _, Assignment as _, Candidate as _, CellStatus as _, Evacuation as _,
            Heartbeat as _, HeartbeatAnswer as _, MAX_KEYS as _, Migrate as _, Moved as _, Refusal as _, Release as _,
            Runtime as _, Selector as _, Standing as _, Vote as _, Votes as _,
        },
        fleet::{CellView as _, Fleet as _, OpenAttempt as _, STATUS_PATH as _, StatusRequest as _},
        workspaces::{Mode as _, RUNS_PATH as _, Request as _},
    },
    attest::{checks as _, named_machines as _, same_incarnation as _, unexpired as _},
    blocking as _,
    checkup::{
        RESIZE_PERMISSION as _, about as _, any_cell as _, cell as _, commit as _, count as _, fix as _,
        needs_second_plan as _, no_plan as _, plans as _, read as _, report as _, resize_permission as _,
    },
    evidence::{AskedBy as _, PREDICATE_TYPE as _, Predicate as _, STATEMENT_TYPE as _, Statement as _, Subject as _},
    facts::{
        Fact as _, Facts as _, LiveGroup as _, Lock as _, ManagedInstance as _, SavedPlan as _, StateGroup as _,
        Unknown as _,
    },
    guards::{admission_off as _, cell_known as _, heartbeat_speaks_for_group as _, no_autoscaler as _, work as _},
    ledger::{
        Attestation as _, CellRecord as _, Contact as _, Ledger as _, Move as _, Replacement as _, Work as _,
        Written as _, apply as _,
    },
    next::{
        Basis as _, Draft as _, Fresh as _, Memory as _, Obstacle as _, Run as _, Scope as _, Step as _, Verdict as _,
        give_up as _, next as _,
    },
    picture::{Machine as _, Picture as _},
    plan::{
        Action as _, GroupDiff as _, Kind as _, Plan as _, REGIONAL_GROUP as _, ResourceChange as _, Rule as _,
        Violation as _, ZONAL_GROUP as _, check as _, fence_checks as _, guard as _,
    },
    policy::{
        Decision as _, Operation as _, Policies as _, Policy as _, PolicyError as _, RULES as _, Rule as _,
        UnknownOperation as _, UnknownPolicy as _,
    },
    route::{Backend as _, HostRule as _, Routing as _, Target as _, UrlMap as _, resolve as _},
    sight::Sight as _,
    spoken as _,
    status::{from_aggregates as _, report as _, with_facts as _},
    workspace::{
        Applied as _, Condition as _, Desired as _, Failure as _, InFlight as _, Limits as _, MAX_RETRIES as _,
        Module as _, RECORD_VERSION as _, Record as _, Situation as _, Spec as _, Standing as _, StateLocation as _,
        Work as _, describe as _, objections as _, pair as _, report as _, work as _,
    },
};
use cellfence_director::{
    Error as _,
    gauges::read as _,
    routes::{openapi as _, router as _},
    settings::DirectorSettings as _,
    store::{Census as _, Overview as _, Store as _, Terms as _},
};
use cellfence_engine::{
    image::Image as _,
    lease::{Held as _, Lease as _, Taking as _, Tenure as _},
    plans::{Plans as _, Stored as _, digest_of as _},
    state_lock::{OWNER_STAMP as _, read as _},
    terraform::{Engine as _, Error as _, FOR_SPEED as _, PlanOptions as _, Terraform as _, Variables as _},
    workdir::{Workdir as _, copy_tree as _},
};
use cellfence_formats::{
    bake::{Bake as _, CHECKOUT_DIR as _, Error as _, FILE_NAME as _, VERSION as _, read as _},
    bulk::{MAX_MARKS as _, TooBulky as _, at_most as _},
    claims::{
        Claim as _, Claims as _, Finding as _, MAX_BYTES as _, Severity as _, Source as _,
        references::{Reference as _, all as _, resolve as _},
    },
    config::{
        Config as _, Error as _, FILE_NAME as _, GateReads as _, Incident as _, MAX_BYTES as _, PLACEHOLDER as _,
        Root as _, Target as _, read as _,
    },
    edit::{Error as _, fence_set as _, incident as _},
    evidence::{
        Envelope as _, Invalid as _, MAX_BYTES as _, PublicKey as _, Unreadable as _, Unsigned as _, read as _,
        read_key as _, verify as _,
    },
    file::{open as _, read as _, read_from as _},
    plan::{Error as _, Limit as _, MAX_BYTES as _, read as _},
    root::{
        Error as _, FenceSet as _, StateLocation as _, fence_set as _, mentions as _, state_location as _,
        variables_files as _,
    },
    schedule::{DEFAULT_PERIOD as _, DEFAULT_ZONE as _, Schedule as _, cron as _, period as _},
    sources::{
        Error as _, Group as _, Link as _, Place as _, REGIONAL_GROUP as _, Sources as _, UNKNOWN_KEY as _,
        ZONAL_GROUP as _, file_names as _, is_read_unasked as _, read_text as _, tidy as _,
    },
    state::{Error as _, Group as _, Inventory as _, MAX_BYTES as _, State as _, inventory as _, read as _},
    text::{Error as _, decode as _},
    tfvars::{DEFAULT_VARIABLE as _, Error as _, MAX_BYTES as _, fence_set as _},
    workflow::{Apply as _, DIR as _, Workflow as _, read as _},
    workspaces::Workspaces as _,
};
use cellfence_google::{
    Api as _, Error as _,
    accounts::{Accounts as _, DEFAULT_URL as _},
    compute::{Compute as _, DEFAULT_URL as _},
    credentials::{DEFAULT_METADATA_HOST as _, Kind as _, Metadata as _},
    http::{Answer as _, DEFAULT_LIMIT as _, Error as _, Http as _, shorten as _},
    kms::{DEFAULT_URL as _, Kms as _},
    secrets::{DEFAULT_URL as _, Secrets as _},
    storage::{ABSENT as _, Bucket as _, DEFAULT_URL as _, Object as _, Storage as _, Upload as _, encode as _},
    token::{Error as _, GOOGLE_KEYS_URL as _, Verifier as _},
};
use cellfence_service::{
    director::{Director as _, Error as _, Identity as _},
    door::{Admitted as _, Door as _, Follow as _, NoRun as _, Repository as _, Workflow as _},
    metrics::{Gauges as _, before_scrape as _},
    runs::{Journal as _, Runs as _},
    serve::{Command as _, bearer as _, log_as_json as _, main as _, serve as _, stop_signal as _},
    settings::{Endpoint as _, Problems as _, Settings as _, Span as _, list as _, variable as _},
    turns::{Busy as _, Rate as _, Share as _, Turn as _, Turns as _},
};

macro_rules! members {
    ($($owner:ty { $($member:ident)* })*) => { $($(let _ = <$owner>::$member;)*)* };
}

fn methods_and_constants() {
    members! {
        cellfence::checkout::Checkout { inspect checks }
        cellfence::github::GitHub { new review_facts contains keep_comment }
        cellfence::id_token::Credentials { token }
        cellfence::next_step::Workflows { new command }
        cellfence::propose::Change { as_str }
        cellfence::propose::FenceRole { as_str }
        cellfence::propose::Draft { new paths }
        cellfence::propose::Explanation { is_news }
        cellfence::status::Source { read }
        cellfence_core::api::audit::Action { is_a_persons words }
        cellfence_core::api::audit::Event { of_move of_run }
        cellfence_core::api::audit::History { timeline }
        cellfence_core::api::broker::Mode { ALL as_str confirmation }
        cellfence_core::api::broker::Next { as_str }
        cellfence_core::api::broker::Outcome { as_str exit_code }
        cellfence_core::api::director::Standing { ALL as_str }
        cellfence_core::api::fleet::CellView { condition unknown }
        cellfence_core::api::workspaces::Mode { ALL as_str }
        cellfence_core::Status { as_str is_open }
        cellfence_core::Role { key replacement }
        cellfence_core::Sizes { ZERO ONE }
        cellfence_core::Stage { in_flight }
        cellfence_core::Attempt { reference resizes operation answers_to has_commit summary }
        cellfence_core::Check { passed failed }
        cellfence_core::evidence::Statement { of }
        cellfence_core::facts::Unknown { check }
        cellfence_core::facts::Facts { of_ledger }
        cellfence_core::facts::LiveGroup { machines }
        cellfence_core::CellId { EXAMPLE as_str }
        cellfence_core::Environment { EXAMPLE as_str }
        cellfence_core::Incarnation { EXAMPLE as_str }
        cellfence_core::AttemptId { EXAMPLE as_str from_random }
        cellfence_core::Commit { EXAMPLE as_str }
        cellfence_core::Digest { EXAMPLE as_str from_sha256 of_empty_plan }
        cellfence_core::RequestId { EXAMPLE as_str from_random }
        cellfence_core::NumericId { EXAMPLE as_str }
        cellfence_core::Operation { EXAMPLE as_str }
        cellfence_core::WorkKey { EXAMPLE as_str }
        cellfence_core::Origin { EXAMPLE as_str host }
        cellfence_core::Link { EXAMPLE as_str from_url name zone machine }
        cellfence_core::ledger::Ledger { stale_after is_stale status }
        cellfence_core::next::Memory { note }
        cellfence_core::next::Step { is_safe_on_an_old_ledger }
        cellfence_core::next::Obstacle { settles }
        cellfence_core::next::Verdict { first_step }
        cellfence_core::picture::Picture { of }
        cellfence_core::plan::ResourceChange { is_inert }
        cellfence_core::plan::Kind { of is_group }
        cellfence_core::plan::Action { of }
        cellfence_core::plan::GroupDiff { between paths }
        cellfence_core::plan::Rule { code }
        cellfence_core::policy::Policies { read decide }
        cellfence_core::policy::Policy { allows_fence allowing }
        cellfence_core::policy::Operation { ALL as_str }
        cellfence_core::policy::Decision { as_str mutates destroys }
        cellfence_core::Reason { ALL code meaning advice ends_with_drain needs_other_roles may_pass }
        cellfence_core::sight::Sight {
            of sizes route guards route_present same_route same_group same_place no_foreign_lock
        }
        cellfence_core::Time { from_millis millis clock since plus minus }
        cellfence_core::workspace::StateLocation { new state_object lock_object }
        cellfence_core::workspace::Desired { answers_to first_id }
        cellfence_core::workspace::Record { new see move_to begin_apply succeed fail refuse recover }
        cellfence_core::workspace::Standing { new unless_overdue }
        cellfence_formats::claims::Claims { errors read_path reject_duplicates }
        cellfence_formats::claims::Claim { desired }
        cellfence_formats::config::Config { named_cells mentioned_cells root_at cell_at target }
        cellfence_formats::config::Root { plain }
        cellfence_formats::config::Incident { to_fence role }
        cellfence_formats::evidence::Unsigned { of digest seal }
        cellfence_formats::schedule::Schedule { after is_due }
        cellfence_formats::sources::Sources {
            read local_modules is_complete mentions_groups declares fence_set_variable groups
        }
        cellfence_formats::state::State { group_at }
        cellfence_formats::workspaces::Workspaces { service_account existing_state has_own new_state }
        cellfence_google::accounts::Accounts { access_token }
        cellfence_google::Api { new request within send }
        cellfence_google::compute::Compute { group is_gone resize_to_zero operation backend url_map }
        cellfence_google::credentials::Metadata { new token forget value }
        cellfence_google::http::Answer { is error }
        cellfence_google::http::Http { new within send }
        cellfence_google::kms::Kms { sign }
        cellfence_google::secrets::Secrets { access }
        cellfence_google::storage::Storage { bucket }
        cellfence_google::storage::Bucket { name stat content download read write delete list }
        cellfence_google::token::Verifier { new of_google email }
        cellfence_service::director::Director {
            new ledger within on_behalf_of make_move set_admission migrate audit open_attempts
        }
        cellfence_service::door::Repository { read }
        cellfence_service::door::Door { new }
        cellfence_service::door::NoRun { misconfigured refused }
        cellfence_service::metrics::Gauges { set }
        cellfence_service::runs::Runs { new all_ended }
        cellfence_service::runs::Journal { saw decided end }
        cellfence_service::settings::Settings { duration }
        cellfence_service::settings::Endpoint { is_loopback as_str }
        cellfence_service::turns::Rate { per_second check }
        cellfence_service::turns::Turns { new take }
        cellfence_service::turns::Turn { end_with }
        cellfence_engine::image::Image { load }
        cellfence_engine::lease::Tenure { is_live ended }
        cellfence_engine::lease::Lease { new is_taken try_take take_unless_alive }
        cellfence_engine::lease::Held { tenure confirm release }
        cellfence_engine::plans::Stored { is }
        cellfence_engine::plans::Plans { save load list delete }
        cellfence_engine::terraform::Error { keep_text is_lock_conflict }
        cellfence_engine::terraform::Terraform { new without_locking fetch_module init plan plan_whole show apply }
        cellfence_engine::workdir::Workdir { claim private_dir copy_of }
        cellfence_director::settings::DirectorSettings { from_environment }
        cellfence_director::store::Store {
            open ping ledger make_move attempt open_attempts prune acting_as audit audit_trail reopen vote_to_release
            histories keep_evidence evidence heartbeat set_admission overview census overview_of selector assignment
            assign migrate release
        }
        cellfence_director::store::Overview { status evacuation runtime }
    }
}

fn any<T>() -> T {
    unreachable!("this file is only compiled")
}

/// A generic method has no name until its arguments give it types.
async fn generic_methods() {
    use cellfence_core::{Check, api, facts::Unknown, next::Obstacle};
    use cellfence_formats::{claims::Claims, sources::Place};
    use cellfence_google::{Api, http::Answer, token::Verifier};
    use cellfence_service::{director::Director, door, metrics::Gauges, runs, settings::Settings, turns::Busy};

    let _ = api::audit::Event::new(any(), any(), "");
    let _ = api::broker::Report::new(any(), any(), "");
    let _ = api::director::Refusal::new(any(), "");
    let _ = Check::new("", any(), "", "", true);
    let _ = Check::equal("", any(), 0, 0);
    let _ = Check::unknown("", any(), "", "");
    let _ = Unknown::new(any(), "");
    let _ = Obstacle::new(any(), "");
    let _ = Claims::read(any(), "", std::io::empty(), true);
    let _ = Place::file("");
    let _ = Api::post_json(any(), "", &0);
    let _ = Answer::json::<u8>(any());
    let _ = Verifier::verify::<u8>(any(), "", any()).await;
    let _ = Director::get::<u8>(any(), "").await;
    let _ = Director::call::<u8>(any(), any(), "", Some(&0)).await;
    let _ = door::Door::admit::<u8>(any(), any(), any(), any()).await;
    let _ = door::Admitted::<u8>::follow(any(), any(), |_, _, _| std::future::pending()).await;
    let _ = door::NoRun::bad("");
    Gauges::set_by(any(), "", "", "", [("", 0)]);
    runs::Runs::background(any(), async {});
    runs::Journal::say(any(), "");
    let _ = Settings::required::<u8>(any(), "", "");
    let _ = Settings::or::<u8>(any(), "", "");
    let _ = Settings::problem::<u8>(any(), any());
    let _ = Settings::read(|_| Some(0));
    let _ = Busy::answer(any(), "");
}

// An import does not check a struct's fields.
fn basis_has_its_released_fields(basis: cellfence_core::next::Basis) -> cellfence_core::next::Basis {
    let cellfence_core::next::Basis { state, group, sizes, refresh } = basis;
    cellfence_core::next::Basis { state, group, sizes, refresh }
}
