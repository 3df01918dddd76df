//! The edits that let `terraform test` plan a copy of a root with no credentials, state or cloud.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use super::{
    AUTOSCALERS, CELL_TYPES, Error, INSTANCE_CONFIGS, MACHINE, Place, Program, REGIONAL_GROUP, Sources, ZONAL_GROUP,
    json, module, needs,
    outline::{self, Block},
    read_text, size_attribute,
};

/// A data source that depends on this is never read. Its values are then unknown, where a mock would invent them.
const PENDING: &str = "terraform_data.cellfence_pending";
/// A value of any type that a plan cannot know.
const UNKNOWN: &str = "jsondecode(terraform_data.cellfence_pending.id)";
/// What a group's size of `null` becomes. A mock would make it 0.
pub const NO_SIZE: u64 = 987_654;
/// These fail under mocks, or on a fence set that is only a probe.
const DROPPED: [&str; 6] = ["check", "ephemeral", "import", "validation", "precondition", "postcondition"];

impl Sources {
    /// The new text of each file to write in the copy at `checkout`. Every line keeps its number.
    ///
    /// Where a size is `contains(SET, ID) ? ...`, the group's `description` becomes `ID`, so that the plan shows it.
    /// Ephemeral resources and the root's variables in `unset` become unknown.
    pub fn mocking_edits(&self, checkout: &Path, unset: &[&str]) -> Result<BTreeMap<PathBuf, String>, Error> {
        let mut edits = BTreeMap::new();
        for (dir, module) in &self.modules {
            let is_root = *dir == self.root.dir;
            let unset = if is_root { unset } else { &[] };
            let ephemeral = module.top.all("ephemeral").map(|it| format!("ephemeral.{}", it.labels.join(".")));
            let unknown = Vec::from_iter(ephemeral.chain(unset.iter().map(|name| format!("var.{name}"))));
            let blinded = |text: String| unknown.iter().fold(text, |text, name| made_unknown(&text, name));
            let repeated = Vec::from_iter(module.top.all("provider").filter_map(repeated_alias));
            for file in &module.files {
                let text = read_text(checkout, file)?;
                let text = repeated.iter().fold(text, |text, (name, alias)| without_index(&text, name, alias));
                let edit = if module::is_json(file) { edit_json } else { edit_hcl };
                edits.insert(file.clone(), blinded(edit(file, &text, is_root)?));
            }
            if module.top.all("data").next().is_some() || !unknown.is_empty() {
                let pending = "resource \"terraform_data\" \"cellfence_pending\" {}\n".to_owned();
                edits.insert(dir.join("cellfence_pending.tf"), pending);
            }
            let mut overrides = blinded(module.groups().map(probed).collect());
            overrides.extend(
                unset.iter().map(|name| format!("variable \"{name}\" {{\ndefault = null\nnullable = true\n}}\n")),
            );
            if is_root {
                overrides.push_str(&self.providers_of_modules());
            }
            edits.insert(dir.join("zz_cellfence_override.tf"), overrides);
        }
        Ok(edits)
    }

    /// The `mock_provider` blocks of a test file.
    pub fn mock_providers(&self, program: Program) -> String {
        let root = self.module(&self.root);
        let aliased =
            |it: &Block| Some((it.name().to_owned(), format!("alias = {}\n", json!(it.get("alias")?.string()?))));
        let plain = self.provider_names().into_keys().map(|name| (name, String::new()));
        let mut text = String::new();
        for (name, alias) in plain.chain(root.top.all("provider").filter_map(aliased)) {
            text.push_str(&format!("mock_provider \"{name}\" {{\n{alias}"));
            // A group needs an id, to see whose target it is. OpenTofu makes one up unasked.
            for kind in [ZONAL_GROUP, REGIONAL_GROUP].iter().filter(|_| program == Program::Terraform) {
                text.push_str(&format!("mock_resource \"{kind}\" {{\noverride_during = plan\ndefaults = {{}}\n}}\n"));
            }
            text.push_str("}\n");
        }
        text
    }

    /// The narrowest addresses that take in every group, autoscaler and per-instance configuration, whatever their keys.
    pub fn group_targets(&self) -> BTreeSet<String> {
        let mut targets = BTreeSet::new();
        for call in self.root.descendants() {
            for block in self.module(call).top.all("resource") {
                let kind = block.first_label();
                let is_config = INSTANCE_CONFIGS.iter().any(|(config, _)| *config == kind);
                if CELL_TYPES.contains(&kind) || AUTOSCALERS.contains(&kind) || is_config {
                    let own = || format!("{}{kind}.{}", call.address, block.name());
                    targets.insert(call.first_repeated.clone().unwrap_or_else(own));
                }
            }
        }
        targets
    }

    /// Where each resource and data source is declared, by its address without keys.
    pub fn places(&self) -> BTreeMap<String, Place> {
        let mut places = BTreeMap::new();
        for call in self.root.descendants() {
            for block in self.module(call).top.blocks.iter().filter(|it| it.labels.len() == 2) {
                let mode = if block.kind == "resource" { String::new() } else { format!("{}.", block.kind) };
                places.insert(format!("{}{mode}{}", call.address, block.labels.join(".")), call.shown(&block.place));
            }
        }
        places
    }

    /// Every string that is written out as the second argument of `contains`.
    pub fn ids_looked_up(&self) -> BTreeSet<String> {
        let attributes = self.modules.values().flat_map(|it| &it.top.blocks).flat_map(|it| &it.attributes);
        let calls = attributes.flat_map(|it| it.source.match_indices("contains(").map(|(at, _)| &it.source[at..]));
        calls.filter_map(|call| serde_json::from_str(looked_up(call)?).ok()).collect()
    }

    /// A name in the root for every provider, with its source if the root itself does not know it.
    fn provider_names(&self) -> BTreeMap<String, Option<String>> {
        let own = needs::providers(self.module(&self.root));
        let mut names: BTreeMap<_, _> = own.keys().map(|name| (name.clone(), None)).collect();
        for (name, (source, _)) in self.modules.values().flat_map(needs::providers) {
            if !own.values().any(|(known, _)| *known == source) {
                names.entry(name).or_insert(Some(source));
            }
        }
        names
    }

    /// A test can mock only the providers that the root names.
    fn providers_of_modules(&self) -> String {
        let line =
            |(name, source): (String, Option<String>)| Some(format!("{name} = {{ source = {} }}\n", json!(source?)));
        let lines: String = self.provider_names().into_iter().filter_map(line).collect();
        if lines.is_empty() { lines } else { format!("terraform {{\nrequired_providers {{\n{lines}}}\n}}\n") }
    }
}

/// The override of a group or a machine.
fn probed(block: &Block) -> String {
    let (kind, name) = (block.first_label(), block.name());
    let Some(size) = block.get(size_attribute(kind)).map(|size| &size.source) else { return String::new() };
    let mut body =
        if kind == MACHINE { String::new() } else { format!("target_size = coalesce((\n{size}\n), {NO_SIZE})\n") };
    if let Some(id) = looked_up(size.trim_start_matches(['(', '!', ' ', '\n'])) {
        // The group still depends on whatever its own description names.
        let own = block.get("description").map_or("null", |own| &own.source);
        body.push_str(&format!("description = [try(tostring({id}), null), (\n{own}\n)][0]\n"));
    }
    format!("resource \"{kind}\" \"{name}\" {{\n{body}}}\n")
}

fn made_unknown(text: &str, reference: &str) -> String {
    let (mut edited, mut at) = (String::new(), 0);
    for (start, _) in text.match_indices(reference) {
        let end = start + reference.len();
        if !text[..start].ends_with(|it: char| it == '.' || it == '_' || it.is_alphanumeric())
            && !text[end..].starts_with(outline::is_name_char)
        {
            edited.extend([&text[at..start], UNKNOWN]);
            at = end;
        }
    }
    edited + &text[at..]
}

/// The name and alias of a provider with `for_each`. A mock cannot follow that, so one instance stands for all.
fn repeated_alias(block: &Block) -> Option<(String, String)> {
    block.get("for_each").filter(|_| block.kind == "provider")?;
    Some((block.name().to_owned(), block.get("alias")?.string()?))
}

fn without_index(text: &str, name: &str, alias: &str) -> String {
    let provider = format!("{name}.{alias}");
    let opening = format!("{provider}[");
    let mut parts = text.split(&opening);
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |edited, part| {
        let after_key = &part[crate::scanner::expression_len(part).unwrap_or(0)..];
        edited + &provider + after_key.trim_start().strip_prefix(']').unwrap_or(part)
    })
}

/// The second argument, if `source` starts with a call of `contains`.
fn looked_up(source: &str) -> Option<&str> {
    let set = source.strip_prefix("contains(")?.trim_start();
    let id = set[crate::scanner::expression_len(set)?..].trim_start().strip_prefix(',')?.trim_start();
    let (id, rest) = id.split_at(crate::scanner::expression_len(id)?);
    rest.trim_start().starts_with([')', ',']).then_some(id)
}

/// A provider that a module configures itself cannot be mocked, so there it inherits the root's.
fn is_dropped(kind: &str, is_root: bool) -> bool {
    DROPPED.contains(&kind) || (kind == "provider" && !is_root)
}

fn edit_hcl(file: &Path, text: &str, is_root: bool) -> Result<String, Error> {
    let is_override = file.file_name().is_some_and(|name| module::is_override(&name.to_string_lossy()));
    let (mut blanks, mut moved): (Vec<Range<usize>>, String) = (Vec::new(), String::new());
    for block in outline::read(file, text, &mut 0)?.blocks {
        if is_dropped(&block.kind, is_root) {
            blanks.push(block.span);
        } else if let Some((name, alias)) = repeated_alias(&block) {
            moved.push_str(&format!("provider \"{name}\" {{ alias = {} }}\n", json!(alias)));
            blanks.push(block.span);
        } else if block.kind == "data" && !is_override {
            moved.push_str(&deferred(&block, &text[block.span.clone()]));
            blanks.push(block.span);
        } else if block.kind == "output" {
            blanks.extend(block.all("precondition").map(|it| it.span.clone()));
        } else {
            let conditions = block.all("lifecycle").flat_map(|it| &it.blocks);
            let validations = block.all("validation").filter(|_| block.kind == "variable");
            blanks.extend(
                conditions.chain(validations).filter(|it| DROPPED.contains(&&*it.kind)).map(|it| it.span.clone()),
            );
        }
    }
    let (mut edited, mut at) = (String::new(), 0);
    for blank in blanks {
        edited.push_str(&text[at..blank.start]);
        edited.extend(text[blank.clone()].matches('\n'));
        at = blank.end;
    }
    Ok(format!("{edited}{}\n{moved}", &text[at..]))
}

fn deferred(block: &Block, source: &str) -> String {
    if let Some(own) = block.get("depends_on")
        && let Some(at) = source.find("depends_on").and_then(|start| Some(start + source[start..].find(&own.source)?))
    {
        return format!("{}[{PENDING}, {}\n", &source[..at], &source[at + 1..]);
    }
    let body = source.split_once('{').and_then(|(_, rest)| rest.strip_suffix('}')).unwrap_or_default();
    format!("data \"{}\" \"{}\" {{\n{body}\ndepends_on = [{PENDING}]\n}}\n", block.first_label(), block.name())
}

fn edit_json(file: &Path, text: &str, is_root: bool) -> Result<String, Error> {
    let is_override = file.file_name().is_some_and(|name| module::is_override(&name.to_string_lossy()));
    let mut top = json::parse(file, text)?;
    top.retain(|kind, _| !is_dropped(kind, is_root));
    for body in top.get_mut("variable").into_iter().flat_map(|it| bodies(it, 1)) {
        body.remove("validation");
    }
    for body in top.get_mut("data").into_iter().flat_map(|it| bodies(it, 2)).filter(|_| !is_override) {
        if let Value::Array(list) = body.entry("depends_on").or_insert(json!([])) {
            list.push(json!(PENDING));
        }
    }
    Ok(Value::Object(top).to_string())
}

fn bodies(value: &mut Value, labels: usize) -> Vec<&mut serde_json::Map<String, Value>> {
    match (value, labels) {
        (Value::Array(items), _) => items.iter_mut().flat_map(|item| bodies(item, labels)).collect(),
        (Value::Object(body), 0) => vec![body],
        (Value::Object(named), _) => named.values_mut().flat_map(|inner| bodies(inner, labels - 1)).collect(),
        _ => Vec::new(),
    }
}
