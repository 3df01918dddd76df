//! What may be said about a Terraform error. Its text can quote any value, so only our own words leave here.

use cellfence_core::fences::plan::hold_back::without_keys;

pub(crate) const LOCKED: &str = "Error acquiring the state lock";
pub(crate) const PENDING_MOVE: &str = "Moved resource instances excluded by targeting";

/// A targeted plan upgrades only its own resources to the provider's schema, and cannot read the others.
pub(crate) const OTHER_PROVIDER: &str = "another version of a provider wrote the state";
const KNOWN: [&str; 21] = [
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
];

/// The errors that we recognise, and the first place in the sources that Terraform points at.
pub(crate) fn summarise(stderr: &str) -> String {
    let mut known: Vec<&str> = KNOWN.into_iter().filter(|title| stderr.contains(&format!("Error: {title}"))).collect();
    let signs =
        ["error marshaling prior state", "Invalid resource instance data in state", "by newer provider version"];
    known.extend(signs.iter().any(|sign| stderr.contains(sign)).then_some(OTHER_PROVIDER));
    let what = if known.is_empty() { "an error that may quote values".to_owned() } else { known.join("; ") };
    // Warnings name places too.
    let errors = || stderr.lines().skip_while(|line| !line.starts_with("Error: "));
    let at: Vec<String> = [block, place].into_iter().filter_map(|read| errors().find_map(read)).collect();
    if at.is_empty() { what } else { format!("{what} ({})", at.join(", ")) }
}

/// Reads `  with data.google_project.this["key"],`. A key may come from a variable, so it is left out.
fn block(line: &str) -> Option<String> {
    let address = without_keys(line.strip_prefix("  with ")?.strip_suffix(',')?);
    let plain = address.len() < 200 && address.chars().all(|each| each.is_ascii_alphanumeric() || "._-".contains(each));
    (plain && address.contains('.')).then_some(address)
}

/// Reads `  on main.tf line 12, in resource ...`.
fn place(line: &str) -> Option<String> {
    let (file, rest) = line.strip_prefix("  on ")?.split_once(" line ")?;
    let number: u32 = rest.split([',', ':']).next()?.parse().ok()?;
    let plain = file.len() < 200 && file.chars().all(|each| each.is_ascii_alphanumeric() || "._-/".contains(each));
    (plain && (file.ends_with(".tf") || file.ends_with(".tfvars"))).then(|| format!("{file} line {number}"))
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
}
