//! The commands of a script that bear on a fence. This interprets no shell: it recognises the documented guard, line by
//! line, and takes whatever looks like an apply for one.

use std::path::{Path, PathBuf};

use crate::sources;

const ENGINES: [&str; 2] = ["terraform", "tofu"];
const TASK_RUNNERS: [&str; 3] = ["make", "just", "task"];
const VERBS: [&str; 8] = ["apply", "destroy", "plan", "show", "init", "output", "validate", "fmt"];
/// After one of these, a failed guard may not end the script, or may not run at all.
const CONTROL_WORDS: [&str; 8] = ["if", "for", "while", "until", "case", "function", "trap", "{"];
/// The options of `apply` and `show` that may take their value as the next word.
const OPTIONS_WITH_VALUES: [&str; 6] = ["-var", "-var-file", "-target", "-replace", "-parallelism", "-lock-timeout"];

/// A saved plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct PlanFile {
    pub dir: Option<PathBuf>,
    pub name: String,
}

pub(super) enum Event {
    /// A plan is saved, over any earlier one of that name.
    Saved(PlanFile),
    /// The script ends here unless the guard passes this plan.
    Guarded(PlanFile),
    Applied {
        dir: Option<PathBuf>,
        plan: Option<PlanFile>,
    },
    Terragrunt {
        dir: Option<PathBuf>,
    },
}

struct Invocation<'a> {
    verb: &'a str,
    dir: Option<PathBuf>,
    arguments: &'a [String],
}

impl PlanFile {
    pub fn is(&self, other: &Self) -> bool {
        let path = |it: &Self| sources::tidy(&it.dir.clone().unwrap_or_default().join(&it.name));
        path(self) == path(other) || (self.name == other.name && (self.dir.is_none() || other.dir.is_none()))
    }
}

/// `stops_on_error` as with `bash -e`.
pub(super) fn events(script: &str, mut dir: Option<PathBuf>, mut stops_on_error: bool) -> Vec<Event> {
    let (mut events, mut shown) = (Vec::new(), None);
    for line in lines(script) {
        let chain: Vec<&str> = line.split("&&").collect();
        let is_simple = !line.replace("&&", "").replace(">&", "").contains([';', '&']) && !line.contains("||");
        let mut guarded_here = Vec::new();
        for (position, link) in chain.iter().enumerate() {
            let stages: Vec<Vec<String>> = link.split(['|', ';', '&', '(', ')', '`']).map(words).collect();
            for words in &stages {
                let first = words.first().map_or("", String::as_str);
                let relaxes =
                    first == "set" && words.iter().any(|it| it == "+o" || (it.starts_with('+') && it.contains('e')));
                stops_on_error &= !relaxes && !CONTROL_WORDS.contains(&first);
                if let Some(to) = words.windows(2).find(|pair| ["cd", "pushd"].contains(&pair[0].as_str())) {
                    dir = Some(dir.unwrap_or_default().join(&to[1]));
                }
                let is_passed = |event: &Event| match event {
                    Event::Applied { plan: Some(plan), .. } => guarded_here.iter().any(|it: &PlanFile| it.is(plan)),
                    _ => false,
                };
                events.extend(event(words, dir.as_deref()).filter(|it| !is_passed(it)));
            }
            let stages: Vec<Vec<String>> = link.split('|').map(words).collect();
            let plan = match &stages[..] {
                [show, guard] if guard_input(guard) == Some("-") => shown_plan(show, dir.as_deref()),
                [show] if show.iter().any(|it| it == ">") => {
                    shown = shown_plan(show, dir.as_deref()).zip(show.last().cloned());
                    None
                }
                [guard] => shown.clone().filter(|(_, json)| guard_input(guard) == Some(json)).map(|(plan, _)| plan),
                _ => None,
            };
            let Some(plan) = plan.filter(|_| is_simple) else { continue };
            // `-e` passes over a failure anywhere in a chain but at its end.
            if stops_on_error && position + 1 == chain.len() {
                events.push(Event::Guarded(plan));
            } else {
                guarded_here.push(plan);
            }
        }
    }
    events
}

/// Without comments, with continued lines joined, and with each `${{ ... }}` as one word.
fn lines(script: &str) -> Vec<String> {
    let mut parts = script.split("${{");
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (inside, after) = part.split_once("}}").unwrap_or(("", part));
        text.push_str(&format!("${}{after}", inside.replace(|it: char| !it.is_alphanumeric(), "")));
    }
    let bare = text.lines().filter(|line| !line.trim().starts_with('#')).filter_map(|line| line.split(" #").next());
    let text = bare.map(str::trim_end).collect::<Vec<_>>().join("\n");
    text.replace("\\\n", " ").replace("|\n", "| ").replace("&&\n", "&& ").lines().map(str::to_owned).collect()
}

fn words(command: &str) -> Vec<String> {
    command.replace('>', " > ").split_whitespace().map(|word| word.replace(['"', '\''], "")).collect()
}

fn event(words: &[String], dir: Option<&Path>) -> Option<Event> {
    let first = words.first().filter(|first| !["echo", "printf"].contains(&first.as_str()))?;
    let mentions_apply = words.iter().any(|word| word.split(['-', '_', ':']).any(|part| part == "apply"));
    if mentions_apply && words.iter().any(|word| program(word) == "terragrunt") {
        return Some(Event::Terragrunt { dir: dir.map(Path::to_owned) });
    }
    if mentions_apply && TASK_RUNNERS.contains(&first.as_str()) {
        return Some(Event::Applied { dir: None, plan: None });
    }
    let run = invocation(words, dir)?;
    match run.verb {
        "apply" => Some(Event::Applied { plan: run.operand(), dir: run.dir }),
        "destroy" => Some(Event::Applied { plan: None, dir: run.dir }),
        "plan" => {
            let apart = run.arguments.windows(2).find(|pair| pair[0] == "-out").map(|pair| pair[1].as_str());
            let name = run.arguments.iter().find_map(|it| it.strip_prefix("-out=")).or(apart)?;
            Some(Event::Saved(PlanFile { dir: run.dir, name: name.to_owned() }))
        }
        _ => None,
    }
}

/// The name of a program or an image, without its path or tag.
fn program(word: &str) -> &str {
    word.rsplit('/').next().and_then(|name| name.split([':', '@']).next()).unwrap_or(word)
}

fn invocation<'a>(words: &'a [String], dir: Option<&Path>) -> Option<Invocation<'a>> {
    let is_engine = |(at, word): (usize, &String)| {
        let is_variable = at == 0 && word.starts_with('$') && !word.to_lowercase().contains("kube");
        is_variable || ENGINES.contains(&program(word)) || program(word) == "opentofu"
    };
    let rest = &words[words.iter().enumerate().position(is_engine)? + 1..];
    let verb = rest.iter().position(|word| VERBS.contains(&word.as_str()))?;
    let moved = rest[..verb].iter().find_map(|it| it.strip_prefix("-chdir="));
    let dir = moved.map(|to| dir.unwrap_or(Path::new("")).join(to)).or(dir.map(Path::to_owned));
    Some(Invocation { verb: &rest[verb], dir, arguments: &rest[verb + 1..] })
}

impl Invocation<'_> {
    fn operand(&self) -> Option<PlanFile> {
        let mut arguments = self.arguments.iter().take_while(|it| *it != ">");
        while let Some(word) = arguments.next() {
            if OPTIONS_WITH_VALUES.contains(&word.as_str()) {
                arguments.next();
            } else if !word.starts_with('-') {
                return Some(PlanFile { dir: self.dir.clone(), name: word.clone() });
            }
        }
        None
    }
}

fn shown_plan(words: &[String], dir: Option<&Path>) -> Option<PlanFile> {
    let is_json = |run: &Invocation| run.verb == "show" && run.arguments.iter().any(|it| it == "-json");
    let is_direct = words.first().is_some_and(|it| ENGINES.contains(&program(it)) || it.starts_with('$'));
    invocation(words, dir).filter(|run| is_direct && is_json(run))?.operand()
}

/// The file that `plan guard` reads, if this command is that.
fn guard_input(words: &[String]) -> Option<&str> {
    let is_direct =
        words.first().is_some_and(|it| ["cellfence", "docker"].contains(&program(it)) || it.starts_with('$'));
    let at = words.windows(2).position(|pair| pair == ["plan", "guard"]).filter(|_| is_direct)?;
    let mut arguments = words[at + 2..].iter();
    while let Some(word) = arguments.next() {
        match word.strip_prefix("--") {
            Some(option) if !option.contains('=') => drop(arguments.next()),
            Some(_) => {}
            None => return Some(word),
        }
    }
    None
}
