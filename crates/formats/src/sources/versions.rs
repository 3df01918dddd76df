//! Terraform's version constraints, and whether a root accepts the Terraform in the released images.

use super::{Place, Sources};

/// As `images/broker-base.Dockerfile` has it.
pub const IMAGE_TERRAFORM: &str = "1.15.5";

impl Sources {
    /// Each `required_version` that excludes [`IMAGE_TERRAFORM`].
    pub fn excluding_versions(&self) -> Vec<(Place, String)> {
        let mut found = Vec::new();
        for call in self.root.descendants() {
            for wanted in self.module(call).top.all("terraform").filter_map(|block| block.get("required_version")) {
                let excluding = wanted.string().filter(|text| allows(text, IMAGE_TERRAFORM) == Some(false));
                found.extend(excluding.map(|text| (call.shown(&wanted.place), text)));
            }
        }
        found
    }
}

/// `None` for a pre-release, which only an exact constraint can choose.
pub fn version_numbers(version: &str) -> Option<Vec<u64>> {
    version.trim().split('.').map(|part| part.parse().ok()).collect()
}

/// `None` for a constraint that is not understood, which Terraform itself will name.
pub fn allows(constraints: &str, version: &str) -> Option<bool> {
    let version = version_numbers(version)?;
    let holds = |constraint: &str| {
        let (operator, bound) = constraint.split_at(constraint.find(|it: char| it.is_ascii_digit())?);
        let mut bound = version_numbers(bound)?;
        let fixed = bound[..bound.len().saturating_sub(1).max(1)].to_vec();
        bound.resize(version.len(), 0);
        Some(match operator.trim() {
            "" | "=" => version == bound,
            "!=" => version != bound,
            ">" => version > bound,
            ">=" => version >= bound,
            "<" => version < bound,
            "<=" => version <= bound,
            "~>" => version >= bound && version.starts_with(&fixed),
            _ => return None,
        })
    };
    constraints.split_terminator(',').try_fold(true, |all, constraint| Some(holds(constraint)? && all))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constraints_mean_what_they_mean_to_terraform() {
        for yes in ["1.15.5", ">= 1.5, < 2", "~> 1.9", "~>1.15.0", "!= 1.14.0", "~> 1"] {
            assert_eq!(allows(yes, "1.15.5"), Some(true), "{yes}");
        }
        for no in ["1.15", "= 1.9.8", "~> 1.9.0", ">= 1.5, < 1.15.5", "> 1.15.5", "~> 0.14"] {
            assert_eq!(allows(no, "1.15.5"), Some(false), "{no}");
        }
        assert_eq!(allows("latest", "1.15.5"), None);
        assert!(include_str!("../../../../images/broker-base.Dockerfile").contains(&format!("/{IMAGE_TERRAFORM}/")));
    }
}
