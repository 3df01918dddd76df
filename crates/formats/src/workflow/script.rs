//! The lines of a script that bear on a fence. This interprets no shell: it knows the documented guard, and takes
//! whatever may be an apply for one.

use std::path::{Path, PathBuf};

use crate::{sources, text::has_word};

const ENGINES: [&str; 2] = ["terraform", "tofu"];
const TOOLS: [&str; 8] = ["terraform", "tofu", "opentofu", "terragrunt", "terramate", "digger", "tf", "tfaction"];
const TASK_RUNNERS: [&str; 3] = ["make", "just", "task"];
const VERBS: [&str; 2] = ["apply", "destroy"];
/// After one of these, a failed guard may not end the script, or may not run at all.
const CONTROL_WORDS: [&str; 8] = ["if", "for", "while", "until", "case", "function", "trap", "{"];

/// A saved plan.
#[derive(Clone)]
pub(super) struct PlanFile {
    /// Empty if the step names none.
    pub dir: PathBuf,
    name: String,
}

pub(super) enum Event {
    /// A plan is saved, over any earlier one of that name.
    Saved(PlanFile),
    /// The script ends here unless the guard passes this plan.
    Guarded(PlanFile),
    /// `dir` is `None` unless the line plainly says where it applies.
    MayApply { dir: Option<PathBuf>, plan: Option<PlanFile> },
}

impl PlanFile {
    pub fn is(&self, other: &Self) -> bool {
        self.name == other.name && (self.dir == other.dir || [&self.dir, &other.dir].contains(&&PathBuf::new()))
    }
}

pub(super) fn names_tool(text: &str) -> bool {
    has_word(text, &TOOLS)
}

pub(super) fn names_apply(text: &str) -> bool {
    has_word(text, &VERBS)
}

/// Without comment lines or quotes, with continued lines joined, and with each `${{ name }}` as one word.
pub(super) fn lines(script: &str) -> Vec<String> {
    let code = script.lines().map(str::trim).filter(|line| !line.starts_with('#'));
    let code = Vec::from_iter(code).join("\n").replace("\\\n", " ").replace("|\n", "| ");
    code.replace("${{ ", "${").replace(" }}", "}").replace(['"', '\''], "").lines().map(str::to_owned).collect()
}

/// `stops_on_error` as with `bash -e`.
pub(super) fn events(script: &str, start: &Path, mut stops_on_error: bool) -> Vec<Event> {
    let lines = lines(script);
    let has_tool = lines.iter().any(|line| names_tool(line));
    let (mut events, mut dir, mut previous) = (Vec::new(), start.to_owned(), "");
    let mut has_moved = false;
    for line in &lines {
        let words = Vec::from_iter(line.split_whitespace());
        let Some(first) = words.first() else { continue };
        if let Some(to) = word_after(&words, &["cd", "(cd", "pushd"]) {
            (dir, has_moved) = (dir.join(to), true);
        }
        let within = |command: &str| {
            let moved = command.split_whitespace().find_map(|word| word.strip_prefix("-chdir="));
            sources::tidy(&dir.join(moved.unwrap_or_default()))
        };
        let plan = |command: &str, name: &str| PlanFile { dir: within(command), name: name.to_owned() };
        let saved = words.iter().find_map(|word| word.strip_prefix("-out=")).or(word_after(&words, &["-out"]));
        events.extend(saved.map(|name| Event::Saved(plan(line, name))));

        // A variable may stand for the program, or for its command.
        let hides_tool = first.starts_with('$') || TASK_RUNNERS.contains(first);
        let hides_verb = verb_of_engine(&words).is_some_and(|verb| verb.starts_with('$'));
        if let Some((show, name)) = guarded_plan(line, previous) {
            events.extend(stops_on_error.then(|| Event::Guarded(plan(show, name))));
        } else if hides_verb || (names_apply(line) && (has_tool || hides_tool)) {
            let is_plain = !has_moved && ENGINES.contains(first) && is_one_command(line);
            let applied = applied_plan(line).map(|name| plan(line, name));
            events.push(Event::MayApply { dir: is_plain.then(|| within(line)), plan: applied });
        }
        let relaxes = *first == "set" && words.iter().any(|word| word.starts_with('+') && word.contains(['e', 'o']));
        stops_on_error &= !relaxes && !CONTROL_WORDS.contains(first) && words.last() != Some(&"{");
        previous = line;
    }
    events
}

fn word_after<'a>(words: &[&'a str], marks: &[&str]) -> Option<&'a str> {
    words.windows(2).find(|pair| marks.contains(&pair[0])).map(|pair| pair[1])
}

fn verb_of_engine<'a>(words: &[&'a str]) -> Option<&'a str> {
    words.iter().copied().skip_while(|word| !ENGINES.contains(word)).skip(1).find(|word| !word.starts_with('-'))
}

fn is_one_command(text: &str) -> bool {
    !text.contains(['|', '&', ';'])
}

/// Whether the text is one run of one of `programs`, or of a variable that may stand for it.
fn runs(command: &str, programs: &[&str]) -> bool {
    let first = command.split_whitespace().next().unwrap_or_default();
    is_one_command(command) && (first.starts_with('$') || programs.iter().any(|it| Path::new(first).ends_with(it)))
}

/// The `show -json` command and its plan, if this line has the guard read that from a pipe or from the line before.
fn guarded_plan<'a>(line: &'a str, previous: &'a str) -> Option<(&'a str, &'a str)> {
    let (show, guard, input) = match line.split_once('|') {
        Some((show, guard)) => (show, guard, "-"),
        None => previous.split_once('>').map(|(show, file)| (show, line, file.trim()))?,
    };
    let is_shown = runs(show, &ENGINES) && show.contains(" show ") && show.contains(" -json ");
    let is_read = runs(guard, &["cellfence", "docker"])
        && guard.contains(" plan guard ")
        && guard.split_whitespace().any(|word| word == input);
    (is_shown && is_read).then_some((show, show.split_whitespace().next_back()?))
}

/// The last word of the line's one apply, which is where a saved plan is named.
fn applied_plan(line: &str) -> Option<&str> {
    let applies = Vec::from_iter(line.split(['|', '&', ';', '>', '#']).filter(|command| names_apply(command)));
    match applies[..] {
        [apply] if runs(apply, &ENGINES) && apply.contains(" apply ") => apply.split_whitespace().next_back(),
        _ => None,
    }
}
