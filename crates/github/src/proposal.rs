//! What can be read back from the description of a pull request that `propose` opened.

use std::collections::BTreeSet;

use cellfence_core::CellId;

const MARK_START: &str = "<!-- cellfence: fence ";
const MARK_END: &str = " -->";
pub const REASON_HEADING: &str = "## Reason";

/// The description's first line, which GitHub does not show.
pub fn first_line(cells: &BTreeSet<CellId>) -> String {
    format!("{MARK_START}{}{MARK_END}", Vec::from_iter(cells.iter().map(CellId::as_str)).join(" "))
}

/// The cells that it asks to fence. Empty for any other pull request.
pub fn cells(description: &str) -> BTreeSet<CellId> {
    let listed = description.lines().next().and_then(|line| line.strip_prefix(MARK_START)?.strip_suffix(MARK_END));
    listed.unwrap_or_default().split(' ').filter_map(|cell| cell.parse().ok()).collect()
}

/// The text in the code block under the heading.
pub fn reason(description: &str) -> Option<String> {
    let mut lines =
        description.lines().skip_while(|line| *line != REASON_HEADING).skip(1).skip_while(|it| it.is_empty());
    let fence = lines.next()?.strip_suffix("text").filter(|fence| fence.starts_with("```"))?;
    Some(Vec::from_iter(lines.take_while(|line| *line != fence)).join("\n"))
}
