//! What may be said about a Terraform error. Its text can quote any value, so only our own words leave here.

use cellfence_core::fences::plan::hold_back::without_keys;

const LOCKED: &str = "Error acquiring the state lock";
const PENDING_MOVE: &str = "Moved resource instances excluded by targeting";
/// A targeted plan upgrades only its own resources to the provider's schema, and cannot read the others.
const SIGNS_OF_OTHER_PROVIDER: [&str; 3] =
    ["error marshaling prior state", "Invalid resource instance data in state", "by newer provider version"];
const KNOWN: &[&str] = &[
    LOCKED,
    "Saved plan is stale",
    "No value for required variable",
    "Invalid value for variable",
    "Invalid value for input variable",
    "Failed to read variables file",
    "Failed to query available provider packages",
    "Failed to install provider",
    "Failed to load plugin schemas",
    "Inconsistent dependency lock file",
    "Failed to download module",
    "Module not installed",
    "Unreadable module directory",
    "Unsupported Terraform Core version",
    "Unsupported argument",
    PENDING_MOVE,
    "Instance cannot be destroyed",
    "Resource precondition failed",
    "Invalid target",
    "Failed to get existing workspaces",
    "Failed to save state",
    "Failed to persist state to backend",
    "Argument or block definition required",
    "Unclosed configuration block",
    "Invalid expression",
    "Missing required argument",
    "Unsupported block type",
    "Unsupported attribute",
    "Incorrect attribute value type",
    "Invalid resource type",
    "Invalid data source",
    "Invalid reference",
    "Invalid index",
    "Invalid count argument",
    "Invalid for_each argument",
    "Invalid function argument",
    "Invalid provider configuration",
    "Call to unknown function",
    "Error in function call",
    "Reference to undeclared input variable",
    "Reference to undeclared local value",
    "Reference to undeclared module",
    "Reference to undeclared resource",
    "Duplicate resource",
    "Duplicate variable declaration",
    "Duplicate provider configuration",
    "Conflicting configuration arguments",
    "Output refers to sensitive values",
    "Required variable not set",
    "Resource postcondition failed",
    "Provider configuration not present",
    "Provider produced inconsistent",
    "Cycle",
    "local-exec provisioner error",
    "remote-exec provisioner error",
    "execution halted",
    "Error creating",
    "Error updating",
    "Error deleting",
    "Error when reading or editing",
    "Error waiting",
];

/// Why a command failed, as far as a caller acts on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A signal ended it.
    Killed,
    /// Another run holds the state lock.
    Locked,
    /// A targeted plan was stopped by a `moved` block or a provider upgrade that state has not seen yet.
    StateBehind,
    /// A provider's package is not the one that the lock file names.
    WrongChecksum,
    /// This version of the engine lacks one of the flags.
    UnknownFlag,
    Other,
}

impl Cause {
    pub(crate) fn of(stderr: &str) -> Self {
        // Terraform wraps long lines.
        let flat = Vec::from_iter(stderr.split_whitespace()).join(" ");
        match stderr {
            _ if has_title(stderr, LOCKED) => Self::Locked,
            _ if has_title(stderr, PENDING_MOVE) || is_from_other_provider(stderr) => Self::StateBehind,
            _ if flat.contains("match any of the checksums") => Self::WrongChecksum,
            _ if flat.contains("flag provided but not defined") => Self::UnknownFlag,
            _ => Self::Other,
        }
    }
}

pub(crate) fn has_error(stderr: &str) -> bool {
    has_title(stderr, "")
}

fn has_title(stderr: &str, title: &str) -> bool {
    stderr.contains(&format!("Error: {title}"))
}

fn is_from_other_provider(stderr: &str) -> bool {
    SIGNS_OF_OTHER_PROVIDER.iter().any(|sign| stderr.contains(sign))
}

/// The errors that we recognise, and the first place in the sources that Terraform points at.
pub(crate) fn summarise(stderr: &str) -> String {
    let mut known: Vec<&str> = KNOWN.iter().copied().filter(|title| has_title(stderr, title)).collect();
    known.extend(is_from_other_provider(stderr).then_some("another version of a provider wrote the state"));
    let mut what = if known.is_empty() { "an error that may quote values".to_owned() } else { known.join("; ") };
    // Terraform wraps long lines.
    let flat = Vec::from_iter(errors(stderr).flat_map(str::split_whitespace)).join(" ");
    if let Some((status, rest)) = http_status(&flat) {
        what += &format!("; HTTP {status}");
        what.extend(permission(rest).filter(|_| status == 403).map(|it| format!(", for lack of the permission {it}")));
    }
    let place = first_place(stderr).map(|(file, line)| format!("{file} line {line}"));
    let at = Vec::from_iter(errors(stderr).find_map(block).into_iter().chain(place));
    if at.is_empty() { what } else { format!("{what} ({})", at.join(", ")) }
}

/// Warnings name places too.
fn errors(stderr: &str) -> impl Iterator<Item = &str> {
    stderr.lines().skip_while(|line| !line.starts_with("Error: "))
}

pub(crate) fn first_place(stderr: &str) -> Option<(String, u32)> {
    errors(stderr).find_map(place)
}

/// The status of Google's first refusal, and the text after it.
fn http_status(text: &str) -> Option<(u16, &str)> {
    let (_, rest) =
        ["googleapi: Error ", "googleapi: got HTTP response code "].iter().find_map(|it| text.split_once(it))?;
    Some((rest.get(..3)?.parse().ok().filter(|it| (400..600).contains(it))?, rest))
}

/// As Compute, Storage and most other services word it: `service.resources.verb`, between fixed words.
fn permission(text: &str) -> Option<&str> {
    let forms = [
        ("Required '", "' permission"),
        ("does not have ", " access"),
        ("Permission '", "' denied"),
        ("Permission \"", "\" denied"),
    ];
    let is_permission = |it: &&str| {
        let is_word = |word: &str| {
            word.starts_with(|it: char| it.is_ascii_lowercase()) && word.chars().all(|it| it.is_ascii_alphabetic())
        };
        it.len() < 100 && it.split('.').count() == 3 && it.split('.').all(is_word)
    };
    forms.iter().filter_map(|(before, after)| Some(text.split_once(before)?.1.split_once(after)?.0)).find(is_permission)
}

/// Reads `  with data.google_project.this["key"],`. A key may come from a variable, so it is left out.
fn block(line: &str) -> Option<String> {
    let address = without_keys(line.strip_prefix("  with ")?.strip_suffix(',')?);
    let plain = address.len() < 200 && address.chars().all(|each| each.is_ascii_alphanumeric() || "._-".contains(each));
    (plain && address.contains('.')).then_some(address)
}

/// Reads `  on main.tf line 12, in resource ...`.
fn place(line: &str) -> Option<(String, u32)> {
    let (file, rest) = line.strip_prefix("  on ")?.split_once(" line ")?;
    let number: u32 = rest.split([',', ':']).next()?.parse().ok()?;
    let plain = file.len() < 200 && file.chars().all(|each| each.is_ascii_alphanumeric() || "._-/".contains(each));
    let is_source = [".tf", ".tofu", ".tfvars"].iter().any(|it| file.trim_end_matches(".json").ends_with(it));
    (plain && is_source).then(|| (file.to_owned(), number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_titles_and_the_place_get_out() {
        let stderr = "\nError: Invalid value for variable\n\n  on ../m/main.tf line 3, in module \"x\":\n   3: hunter2\n\
                      \nError: hunter2 is not allowed\n";
        assert_eq!(summarise(stderr), "Invalid value for variable (../m/main.tf line 3)");
        let keyed = "Error: no\n  with data.t.n[\"hunter2\"],\n  on a.tf line 1, in data";
        assert_eq!(summarise(keyed), "an error that may quote values (data.t.n, a.tf line 1)");
        assert_eq!(summarise("Error: hunter2\n  on hunter2 line 1:"), "an error that may quote values");
    }

    #[test]
    fn the_text_gives_a_cause() {
        for (stderr, cause) in [
            ("Error: Error acquiring the state lock", Cause::Locked),
            ("Error: Moved resource instances excluded by targeting", Cause::StateBehind),
            ("Error: Resource instance managed by newer provider version", Cause::StateBehind),
            ("Error: Failed to install provider\nit doesn't match any\nof the checksums", Cause::WrongChecksum),
            ("Error: Cycle", Cause::Other),
        ] {
            assert_eq!(Cause::of(stderr), cause, "{stderr}");
        }
    }

    #[test]
    fn a_refusal_gives_its_status_and_permission_and_no_name() {
        let compute = "Error: Error creating HealthCheck: googleapi: Error 403: Required\n'compute.healthChecks.create' \
                       permission for 'projects/p/global/healthChecks/hunter2', forbidden";
        assert_eq!(
            summarise(compute),
            "Error creating; HTTP 403, for lack of the permission compute.healthChecks.create"
        );
        let storage = "Error: googleapi: Error 403: a@b does not have storage.buckets.get access to hunter2";
        assert!(summarise(storage).ends_with("HTTP 403, for lack of the permission storage.buckets.get"));
        assert!(summarise("Error: googleapi: Error 403: Required 'hunter2' permission").ends_with("HTTP 403"));
        assert!(summarise("Error: googleapi: Error 400: Required 'hun.ter.two' permission").ends_with("HTTP 400"));
    }
}
