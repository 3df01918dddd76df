//! The Terraform functions that lists of cells and sizes are usually made with. A call of any other is unknown.

use std::{cell::RefCell, collections::BTreeSet};

use hcl::{
    Value,
    eval::{Context, FuncArgs, FuncDef, ParamType},
};

use super::allowance;

/// Terraform's own limit on `range`.
const MAX_RANGE: u64 = 1024;

thread_local! {
    /// The evaluator takes plain function pointers, so `contains` has nowhere else to leave what it was asked.
    static LOOKED_UP: RefCell<BTreeSet<String>> = const { RefCell::new(BTreeSet::new()) };
}

/// Also returns every string that `contains` looked for meanwhile.
pub(super) fn recording_lookups<T>(work: impl FnOnce() -> T) -> (T, BTreeSet<String>) {
    LOOKED_UP.take();
    (work(), LOOKED_UP.take())
}

pub(super) fn context() -> Context<'static> {
    let mut context = Context::new();
    macro_rules! declare {
        ($($name:literal)*) => {$(
            let function = |arguments: FuncArgs| call($name, &arguments).ok_or_else(String::new);
            context.declare_func($name, FuncDef::builder().variadic_param(ParamType::Any).build(function));
        )*};
    }
    declare!("concat" "contains" "element" "format" "keys" "length" "lookup" "lower" "merge" "range" "sort");
    declare!("tolist" "tomap" "toset" "tostring" "values" "divide" "remainder" "balance" "paid" "paid_for_each");
    context
}

fn call(name: &str, arguments: &[Value]) -> Option<Value> {
    use Value::{Array, Number, Object, String as Text};
    Some(match (name, arguments) {
        ("concat", lists) => Array(lists.iter().map(|it| it.as_array().cloned()).collect::<Option<Vec<_>>>()?.concat()),
        ("contains", [Array(items), item]) => {
            LOOKED_UP.with_borrow_mut(|all| all.extend(item.as_str().map(str::to_owned)));
            items.contains(item).into()
        }
        ("divide", [Number(a), Number(b)]) => Number(hcl::Number::from_f64(a.as_f64()? / b.as_f64()?)?),
        ("remainder", [Number(a), Number(b)]) => a.as_i64()?.checked_rem(b.as_i64()?)?.into(),
        ("element", [Array(items), Number(index)]) => {
            items.get(usize::try_from(index.as_u64()?).ok()?.checked_rem(items.len())?)?.clone()
        }
        ("format", [Text(pattern), values @ ..]) => format(pattern, values)?.into(),
        ("keys", [Object(map)]) => Value::from_iter(map.keys().cloned().collect::<BTreeSet<_>>()),
        ("length", [Array(items)]) => items.len().into(),
        ("length", [Object(map)]) => map.len().into(),
        ("lookup", [Object(map), Text(key), default @ ..]) => map.get(key).or(default.first())?.clone(),
        ("lower", [Text(text)]) => text.to_lowercase().into(),
        ("merge", maps) => Object(
            maps.iter().map(|it| it.as_object().cloned()).collect::<Option<Vec<_>>>()?.into_iter().flatten().collect(),
        ),
        ("paid", [value]) => allowance::spend_on(value).map(|()| value.clone())?,
        ("paid", [Number(before), value]) => {
            allowance::restore(usize::try_from(before.as_u64()?).ok());
            allowance::spend_on(value).map(|()| value.clone())?
        }
        ("balance", []) => allowance::balance()?.into(),
        ("paid_for_each", [collection, Number(bytes)]) => {
            let count = collection.as_array().map(Vec::len).or(collection.as_object().map(|map| map.len()))?;
            allowance::spend_on_loop(count, usize::try_from(bytes.as_u64()?).ok()?)?;
            collection.clone()
        }
        ("range", [end]) => range(0, end.as_u64()?)?,
        ("range", [start, end]) => range(start.as_u64()?, end.as_u64()?)?,
        ("sort" | "toset", [Array(items)]) => {
            let mut texts = items.iter().map(text).collect::<Option<Vec<_>>>()?;
            texts.sort();
            texts.dedup_by(|a, b| name == "toset" && a == b);
            Value::from_iter(texts)
        }
        ("tolist", [list @ Array(_)]) | ("tomap", [list @ Object(_)]) => list.clone(),
        ("tostring", [value]) => text(value)?.into(),
        ("values", [Object(map)]) => {
            Array(map.keys().collect::<BTreeSet<_>>().into_iter().filter_map(|key| map.get(key).cloned()).collect())
        }
        _ => return None,
    })
}

fn range(start: u64, end: u64) -> Option<Value> {
    (end.checked_sub(start)? <= MAX_RANGE).then(|| Value::from_iter(start..end))
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned).or_else(|| value.as_number().map(ToString::to_string))
}

/// `%s`, `%d` and `%02d`.
fn format(pattern: &str, values: &[Value]) -> Option<String> {
    let mut parts = pattern.split('%');
    let (mut out, mut values) = (parts.next()?.to_owned(), values.iter());
    for part in parts {
        let (flags, rest) = part.split_once(['s', 'd'])?;
        let width: u8 = if flags.is_empty() { 0 } else { flags.strip_prefix('0')?.parse().ok()? };
        out.push_str(&format!("{:0>width$}{rest}", text(values.next()?)?, width = width.into()));
    }
    Some(out)
}
