//! Walks a root's modules, `count` and `for_each` down to the instances of its groups.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use hcl::{
    Expression, Value,
    eval::{Context, Evaluate},
};

use super::{
    Error, Group, Link, Place, REGIONAL_GROUP, UNKNOWN_KEY, ZONAL_GROUP, allowance, functions,
    syntax::{Attribute, Block, Module},
};

pub(super) const AUTOSCALERS: [&str; 2] = ["google_compute_autoscaler", "google_compute_region_autoscaler"];
const MAX_INSTANCES: usize = 20_000;
const MAX_MODULE_DEPTH: usize = 16;

/// A name that is missing has an unknown value.
pub(super) type Values = hcl::Map<String, Value>;

/// One instance of a module.
struct Scope<'a> {
    module: &'a Module,
    context: Context<'static>,
    /// Empty for the root, or ending in a dot.
    address: String,
    calls: Vec<Place>,
    /// For each variable, the root's variables that its value comes from.
    inputs: BTreeMap<String, BTreeSet<String>>,
}

struct Walk<'a> {
    modules: &'a BTreeMap<PathBuf, Module>,
    groups: Vec<Group>,
    instances: usize,
    name_bytes: usize,
}

enum Key {
    Single,
    Index(u64),
    Each(String, Value),
    Unknown,
}

pub(super) fn groups(modules: &BTreeMap<PathBuf, Module>, dir: &Path, values: Values) -> Result<Vec<Group>, Error> {
    let mut walk = Walk { modules, groups: Vec::new(), instances: 0, name_bytes: 0 };
    if let Some(module) = modules.get(dir) {
        let inputs = module.named("variable").map(|(name, _)| (name.to_owned(), [name.to_owned()].into())).collect();
        let context = context(module, values, |_| false);
        walk.visit(&Scope { module, context, address: String::new(), calls: Vec::new(), inputs })?;
    }
    Ok(walk.groups)
}

impl Walk<'_> {
    fn visit(&mut self, scope: &Scope) -> Result<(), Error> {
        for (name, block) in scope.module.named("resource").filter(|(_, it)| it.is_a([ZONAL_GROUP, REGIONAL_GROUP])) {
            let mut context = scope.context.clone();
            for key in self.keys(scope, block)? {
                key.declare(&mut context);
                let group = allowance::borrowing(|| scope.group(name, block, &key, &context));
                self.name_bytes +=
                    group.address.len() + group.own_id.as_ref().map_or(0, |(id, it)| id.len() + it.len());
                if self.name_bytes > allowance::MAX_BYTES {
                    allowance::overdraw();
                    return Ok(());
                }
                self.groups.push(group);
            }
        }
        for (name, call) in scope.module.named("module") {
            let Some(module) = scope.module.source(call).and_then(|dir| self.modules.get(&dir)) else { continue };
            let mut context = scope.context.clone();
            for key in self.keys(scope, call)? {
                key.declare(&mut context);
                allowance::borrowing(|| self.visit(&scope.enter(name, call, module, &key, &context)))?;
            }
        }
        Ok(())
    }

    fn keys(&mut self, scope: &Scope, block: &Block) -> Result<Vec<Key>, Error> {
        let keys = scope.keys(block);
        self.instances += keys.len();
        if self.instances > MAX_INSTANCES || scope.calls.len() > MAX_MODULE_DEPTH {
            let cause = format!("makes over {MAX_INSTANCES} instances, or modules over {MAX_MODULE_DEPTH} deep");
            return Err(Error { place: block.place.clone(), cause });
        }
        Ok(keys)
    }
}

impl Scope<'_> {
    fn keys(&self, block: &Block) -> Vec<Key> {
        let value = |name| block.attributes.get(name).map(|it| evaluate(&it.value, &self.context));
        let keys = match (value("count"), value("for_each")) {
            (None, None) => Some(vec![Key::Single]),
            (Some(Some(count)), _) => {
                count.as_u64().map(|count| (0..count).take(MAX_INSTANCES + 1).map(Key::Index).collect())
            }
            (_, Some(Some(Value::Object(map)))) => Some(map.into_iter().map(|(key, it)| Key::Each(key, it)).collect()),
            (_, Some(Some(Value::Array(set)))) => {
                set.into_iter().map(|it| Some(Key::Each(it.as_str()?.to_owned(), it))).collect()
            }
            _ => None,
        };
        keys.unwrap_or_else(|| vec![Key::Unknown])
    }

    fn enter<'m>(&self, name: &str, call: &Block, module: &'m Module, key: &Key, outer: &Context) -> Scope<'m> {
        let arguments = call.attributes.iter();
        let values = arguments.clone().filter_map(|(name, it)| Some((name.clone(), evaluate(&it.value, outer)?)));
        Scope {
            module,
            context: context(module, values.collect(), |name| call.attributes.contains_key(name)),
            address: format!("{}module.{name}{}.", self.address, key.suffix()),
            calls: self.calls.iter().chain([&call.place]).cloned().collect(),
            inputs: arguments.map(|(name, it)| (name.clone(), self.inputs_of(call, it))).collect(),
        }
    }

    fn group(&self, name: &str, block: &Block, key: &Key, context: &Context) -> Group {
        let size = block.attributes.get("target_size");
        let by_name =
            |name: &Attribute| Some((evaluate(&name.value, context)?.as_str()?.to_owned(), name.source.clone()));
        let lifecycles = block.blocks.iter().filter(|inner| inner.kind == "lifecycle");
        let ignored = lifecycles.filter_map(|inner| inner.attributes.get("ignore_changes")).next_back();
        let kind = block.labels.first().map_or("", String::as_str);
        Group {
            address: format!("{}{kind}.{name}{}", self.address, key.suffix()),
            place: block.place.clone(),
            is_regional: kind == REGIONAL_GROUP,
            size_place: size.map_or(&block.place, |size| &size.place).clone(),
            size_ignored: ignored.filter(|it| covers_size(&it.value)).map(|it| it.place.clone()),
            autoscaler: self.autoscaler(kind, name),
            calls: self.calls.clone(),
            own_id: match key {
                Key::Each(key, _) => Some((key.clone(), "each.key".to_owned())),
                _ => block.attributes.get("name").and_then(by_name),
            },
            link: Link::None,
            size: size.and_then(|size| evaluate(&size.value, context)?.as_u64()),
            size_inputs: size.map(|size| self.inputs_of(block, size)).unwrap_or_default(),
        }
    }

    fn autoscaler(&self, kind: &str, name: &str) -> Option<Place> {
        let aims_here = |block: &Block| {
            let references = block.attributes.get("target").map(|target| self.references(block, target));
            references.is_some_and(|all| all.contains(&(kind.to_owned(), name.to_owned())))
        };
        let mut all = self.module.named("resource").map(|(_, block)| block).filter(|block| block.is_a(AUTOSCALERS));
        all.find(|block| aims_here(block) && !self.keys(block).is_empty()).map(|block| block.place.clone())
    }

    /// What an attribute refers to, directly or through locals and `each`.
    fn references(&self, block: &Block, attribute: &Attribute) -> BTreeSet<(String, String)> {
        let (mut all, mut waiting) = (BTreeSet::new(), vec![attribute]);
        while let Some(next) = waiting.pop() {
            for (kind, name) in next.references.0.iter().filter(|it| all.insert((*it).clone())) {
                waiting.extend(match (kind.as_str(), name.as_str()) {
                    ("local", name) => self.module.local(name),
                    ("each", "value") => block.attributes.get("for_each"),
                    _ => None,
                });
            }
        }
        all
    }

    fn inputs_of(&self, block: &Block, attribute: &Attribute) -> BTreeSet<String> {
        let variables = self.references(block, attribute).into_iter().filter(|(kind, _)| kind == "var");
        variables.filter_map(|(_, name)| self.inputs.get(&name)).flatten().cloned().collect()
    }
}

impl Key {
    fn suffix(&self) -> String {
        match self {
            Self::Single => String::new(),
            Self::Index(index) => format!("[{index}]"),
            Self::Each(key, _) => format!("[{}]", serde_json::json!(key)),
            Self::Unknown => UNKNOWN_KEY.to_owned(),
        }
    }

    fn declare(&self, context: &mut Context) {
        match self {
            Self::Index(index) => context.declare_var("count", Value::from_iter([("index", *index)])),
            Self::Each(key, value) => {
                context.declare_var("each", Value::from_iter([("key", key.as_str().into()), ("value", value.clone())]));
            }
            Self::Single | Self::Unknown => {}
        }
    }
}

/// A module's variables and locals. A variable that was given an unknown value does not fall back to its default.
fn context(module: &Module, mut values: Values, was_given: impl Fn(&str) -> bool) -> Context<'static> {
    let mut context = functions::context();
    for (name, variable) in module.named("variable").filter(|(name, _)| !was_given(name)) {
        if let Some(default) = variable.attributes.get("default").and_then(|it| evaluate(&it.value, &context)) {
            values.entry(name.to_owned()).or_insert(default);
        }
    }
    context.declare_var("var", values);
    let blocks = module.blocks.iter().filter(|block| block.kind == "locals");
    let mut waiting: BTreeMap<&String, &Attribute> = blocks.flat_map(|block| &block.attributes).collect();
    let mut locals = Values::new();
    for _ in 0..=allowance::MAX_DEPTH {
        let is_waiting = |(kind, name): &(String, String)| kind == "local" && waiting.contains_key(name);
        let ready = waiting.iter().filter(|(_, local)| !local.references.0.iter().any(is_waiting));
        let ready: Vec<(&String, &Attribute)> = ready.map(|(name, local)| (*name, *local)).collect();
        if ready.is_empty() {
            return context;
        }
        for (name, local) in ready {
            waiting.remove(name);
            locals.extend(evaluate(&local.value, &context).map(|value| (name.clone(), value)));
        }
        context.declare_var("local", locals.clone());
    }
    allowance::overdraw();
    context
}

/// An unknown field of an object is null, since a map of cells often mentions other resources.
fn evaluate(expression: &Expression, context: &Context) -> Option<Value> {
    match expression {
        Expression::Object(fields) => {
            let field = |(key, value): (&hcl::ObjectKey, _)| {
                Some((key.evaluate(context).ok()?, evaluate(value, context).unwrap_or(Value::Null)))
            };
            fields.iter().map(field).collect::<Option<Values>>().map(Value::Object)
        }
        Expression::Array(items) => {
            items.iter().map(|item| evaluate(item, context)).collect::<Option<_>>().map(Value::Array)
        }
        other => other.evaluate(context).ok(),
    }
}

fn covers_size(ignored: &Expression) -> bool {
    match ignored {
        Expression::Array(items) => items.iter().any(covers_size),
        Expression::Variable(name) => ["all", "target_size"].contains(&name.as_str()),
        Expression::String(name) => ["*", "target_size"].contains(&name.as_str()),
        _ => false,
    }
}
