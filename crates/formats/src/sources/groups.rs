//! What the text says of each group or plain machine. Only Terraform can tell its instances and their sizes.

use std::collections::BTreeSet;

use cellfence_core::fences::plan::Kind;
use cellfence_core::fences::preserved::{KEEP_RULE, Preserved, PreservedKind};
use hcl::Expression;

use super::{
    Call, MACHINE, Place, REGIONAL_GROUP, Sources,
    outline::{Attribute, Block},
};

/// The blocks of a group that preserve something, each with the attribute that names it.
pub const STATEFUL_BLOCKS: [(&str, &str, PreservedKind); 3] = [
    ("stateful_disk", "device_name", PreservedKind::Disk),
    ("stateful_internal_ip", "interface_name", PreservedKind::InternalAddress),
    ("stateful_external_ip", "interface_name", PreservedKind::ExternalAddress),
];
/// Names that stand for other names. This also ends a cycle.
const MAX_STEPS: usize = 32;

/// The attribute that switches a resource of this type off.
pub fn size_attribute(kind: &str) -> &'static str {
    Kind::of("managed", kind).size_attribute()
}

/// A module's input that sets a group's size and nothing else.
#[derive(Clone, Debug)]
pub struct SizeInput {
    pub name: String,
    /// The argument in the root's `module` block, or else that block.
    pub place: Place,
    /// The expression that it has now.
    pub source: Option<String>,
}

/// A group or a plain machine, as it is reached from the root. A machine's size is its `desired_status`.
#[derive(Clone, Debug)]
pub struct Declaration {
    /// Without keys.
    pub address: String,
    pub place: Place,
    pub is_regional: bool,
    pub is_machine: bool,
    pub size_attribute: &'static str,
    /// It or a module on the way has `count` or `for_each`.
    pub is_repeated: bool,
    pub size_input: Option<SizeInput>,
    /// The start schedule that a machine names.
    pub schedule: Option<Place>,
    /// Where `target_size` is set, or else the resource.
    pub size_place: Place,
    /// The expression for `target_size`.
    pub size_source: Option<String>,
    /// The `ignore_changes` that covers the size.
    pub size_ignored: Option<Place>,
    /// The root's variables that could bear on `target_size`.
    pub size_inputs: BTreeSet<String>,
    /// The expression for its `name`.
    pub name_source: Option<String>,
    /// The stateful disks and addresses that are written out.
    pub preserved: Vec<Preserved>,
    /// The `module` blocks that lead to it, outermost first.
    pub calls: Vec<Place>,
}

impl Sources {
    pub fn declarations(&self) -> Vec<Declaration> {
        let of_call = |call| self.module(call).groups().map(move |block| self.declaration(call, block));
        self.root.descendants().into_iter().flat_map(of_call).collect()
    }

    fn declaration(&self, call: &Call, block: &Block) -> Declaration {
        let attribute = size_attribute(block.first_label());
        let size = block.get(attribute);
        let ignored = block.all("lifecycle").rev().find_map(|inner| inner.get("ignore_changes"));
        Declaration {
            address: format!("{}{}", call.address, block.labels.join(".")),
            place: call.shown(&block.place),
            is_regional: block.first_label() == REGIONAL_GROUP,
            is_machine: block.first_label() == MACHINE,
            size_attribute: attribute,
            is_repeated: block.is_repeated() || call.first_repeated.is_some(),
            size_input: size.filter(|_| block.get("for_each").is_none()).and_then(|size| self.size_input(call, size)),
            schedule: self.schedule(call, block),
            size_place: call.shown(size.map_or(&block.place, |size| &size.place)),
            size_source: size.map(|size| size.source.clone()),
            size_ignored: ignored.filter(|it| covers(it, attribute)).map(|it| call.shown(&it.place)),
            size_inputs: self.inputs(call, block, size, &mut BTreeSet::new()),
            name_source: block.get("name").map(|name| name.source.clone()),
            preserved: self.preserved(call, block),
            calls: call.places.clone(),
        }
    }

    /// Follows `size` up to the root, while it is a variable that nothing else uses, or one arm of a choice is.
    fn size_input(&self, call: &Call, size: &Attribute) -> Option<SizeInput> {
        let (module, (outer, block)) = (self.module(call), self.caller(call)?);
        let arms = size.source.split_once('?').map_or(&*size.source, |(_, arms)| arms).split(':');
        let name =
            arms.filter_map(|arm| arm.trim().strip_prefix("var.")).find(|it| module.find("variable", it).is_some())?;
        let users = module.top.blocks.iter().filter(|it| !["variable", "output"].contains(&&*it.kind));
        let mut uses =
            users.flat_map(Block::every_attribute).filter(|it| it.references().contains(&("var".into(), name.into())));
        uses.all(|it| it.source == size.source && it.name == size.name).then_some(())?;
        let given = block.get(name);
        if !outer.key.is_empty() {
            return self.size_input(outer, given.filter(|_| !block.is_repeated())?);
        }
        let source = given.or_else(|| module.find("variable", name)?.get("default")).map(|it| it.source.clone());
        Some(SizeInput { name: name.to_owned(), place: given.map_or(&block.place, |it| &it.place).clone(), source })
    }

    fn schedule(&self, call: &Call, machine: &Block) -> Option<Place> {
        const POLICY: &str = "google_compute_resource_policy";
        let named = machine.get("resource_policies")?.references();
        let policies = self.module(call).top.all("resource").filter(|it| it.first_label() == POLICY);
        let mut own = policies.filter(|it| named.contains(&(POLICY.into(), it.name().into())));
        let starts = |it: &&Block| it.all("instance_schedule_policy").any(|it| it.all("vm_start_schedule").count() > 0);
        own.find(starts).map(|policy| call.shown(&policy.place))
    }

    fn preserved(&self, call: &Call, group: &Block) -> Vec<Preserved> {
        let blocks =
            STATEFUL_BLOCKS.iter().flat_map(|(name, key, kind)| group.all(name).map(move |it| (it, key, kind)));
        let text = |attribute| self.written_out(call, attribute)?.string();
        let found = blocks.filter_map(|(block, key, kind)| {
            let deleted = block.get("delete_rule").map_or(Some(false), |rule| Some(text(rule)? != KEEP_RULE))?;
            let name = block.get(key).map_or("nic0".to_owned(), |it| text(it).unwrap_or_else(|| it.source.clone()));
            Some(Preserved { kind: *kind, name, deleted, link: None })
        });
        let local_ssd = |(number, _)| Preserved::local_ssd(format!("local-ssd-{number}"));
        found.chain(group.all("scratch_disk").enumerate().map(local_ssd)).collect()
    }

    /// The attribute that gives this one its value, if this one is only the name of a variable or a local.
    pub(super) fn written_out<'a>(&'a self, mut call: &'a Call, mut attribute: &'a Attribute) -> Option<&'a Attribute> {
        for _ in 0..MAX_STEPS {
            let module = self.module(call);
            let default = |name| module.find("variable", name)?.get("default");
            attribute = match (attribute.source.split_once('.'), self.caller(call)) {
                (Some(("local", name)), _) => module.local(name)?,
                (Some(("var", name)), None) if self.secrets.contains(name) => return None,
                (Some(("var", name)), None) => self.values.get(name).or_else(|| default(name))?,
                (Some(("var", name)), Some((outer, block))) => {
                    call = outer;
                    block.get(name).or_else(|| default(name))?
                }
                _ => return Some(attribute),
            };
        }
        None
    }

    /// Every variable of the root that could bear on an attribute. It errs towards too many.
    fn inputs(
        &self,
        call: &Call,
        block: &Block,
        attribute: Option<&Attribute>,
        seen: &mut BTreeSet<(String, String, String)>,
    ) -> BTreeSet<String> {
        let module = self.module(call);
        let (mut inputs, mut waiting) = (BTreeSet::new(), Vec::from_iter(attribute.map(|it| (block, it))));
        while let Some((block, attribute)) = waiting.pop() {
            for (kind, name) in attribute.references() {
                if kind == "each" || kind == "count" {
                    let repeat = block.get("for_each").or(block.get("count")).filter(|it| it.name != attribute.name);
                    waiting.extend(repeat.map(|it| (&module.top, it)));
                    continue;
                }
                if !seen.insert((call.address.clone(), kind.clone(), name.clone())) {
                    continue;
                }
                match (kind.as_str(), self.caller(call)) {
                    ("var", None) => drop(inputs.insert(name.clone())),
                    ("var", Some((outer, block))) => inputs.extend(self.inputs(outer, block, block.get(name), seen)),
                    ("local", _) => waiting.extend(module.local(name).map(|it| (&module.top, it))),
                    _ => {
                        let is_meant = |it: &&Block| match kind.as_str() {
                            "data" => it.kind == "data" && it.first_label() == name,
                            _ => it.name() == name && (it.kind == *kind || it.first_label() == kind),
                        };
                        for other in module.top.blocks.iter().filter(is_meant) {
                            let inner = other.blocks.iter().flat_map(|it| &it.attributes);
                            waiting.extend(other.attributes.iter().chain(inner).map(|it| (other, it)));
                        }
                    }
                }
            }
        }
        inputs
    }

    /// The module that calls this one, and its `module` block. `None` for the root.
    fn caller(&self, call: &Call) -> Option<(&Call, &Block)> {
        let (name, way) = call.key.split_last()?;
        let outer = way.iter().try_fold(&self.root, |outer, name| outer.children.get(name))?;
        Some((outer, self.module(outer).find("module", name)?))
    }
}

fn covers(ignored: &Attribute, attribute: &str) -> bool {
    let names_size = |item: &Expression| match item {
        Expression::Variable(name) => ["all", attribute].contains(&name.as_str()),
        Expression::String(name) => ["all", "*", attribute].contains(&name.as_str()),
        _ => false,
    };
    match ignored.expression() {
        Some(Expression::Array(items)) => items.iter().any(names_size),
        other => other.is_some_and(|it| names_size(&it)),
    }
}
