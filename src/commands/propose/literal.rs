//! Other people's text in a pull request. Escapes are not enough there: GitHub would still notify an `@name`, link an
//! address and act on `Fixes #1`. It does none of that in code.

use cellfence_process::log;

/// A code span, for a paragraph or a list.
pub(super) fn span(raw: &str) -> String {
    let text = log::one_line(raw).replace("##[", "##\\[");
    let ticks = "`".repeat(longest_run(&text) + 1);
    let pad = if ticks.len() > 1 || text.is_empty() { " " } else { "" };
    format!("{ticks}{pad}{text}{pad}{ticks}")
}

/// A code block whose lines are also harmless in a job's log.
pub(super) fn block(raw: &str) -> String {
    let fence = "`".repeat(longest_run(raw).max(2) + 1);
    let lines: String = raw.lines().map(|line| log::inert(line) + "\n").collect();
    format!("{fence}text\n{lines}{fence}")
}

fn longest_run(text: &str) -> usize {
    text.split(|it| it != '`').map(str::len).max().unwrap_or(0)
}
