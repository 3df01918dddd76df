//! Bounds the values that working out a root may make. A few nested loops, or locals that each double the last, would
//! fill any memory.

use std::cell::Cell;

use hcl::Value;

pub(super) const MAX_BYTES: usize = 32 << 20;
pub(super) const MAX_DEPTH: usize = 128;
pub(super) const MAX_TURNS: usize = 2_000_000;

thread_local! {
    /// The evaluator takes plain function pointers. `None` once it is overdrawn.
    static LEFT: Cell<Option<usize>> = const { Cell::new(None) };
    /// Of all loops. These are never given back, which bounds the time.
    static TURNS: Cell<usize> = const { Cell::new(0) };
}

/// `None` if `work` overdrew the allowance, and so took for unknown what is not.
pub(super) fn within<T>(work: impl FnOnce() -> T) -> Option<T> {
    LEFT.set(Some(MAX_BYTES));
    TURNS.set(0);
    Some(work()).filter(|_| LEFT.get().is_some())
}

/// Gives back what `work` spent, because it drops its values.
pub(super) fn borrowing<T>(work: impl FnOnce() -> T) -> T {
    let before = balance();
    let result = work();
    restore(before);
    result
}

pub(super) fn balance() -> Option<usize> {
    LEFT.get()
}

/// An overdraft stays.
pub(super) fn restore(balance: Option<usize>) {
    LEFT.set(LEFT.get().and(balance).map(|bytes| bytes.min(MAX_BYTES)));
}

pub(super) fn spend_on_loop(turns: usize, bytes_each: usize) -> Option<()> {
    TURNS.set(TURNS.get() + turns);
    spend(if TURNS.get() > MAX_TURNS { usize::MAX } else { turns.saturating_mul(bytes_each) })
}

fn spend(bytes: usize) -> Option<()> {
    LEFT.set(LEFT.get().and_then(|left| left.checked_sub(bytes)));
    LEFT.get().map(drop)
}

pub(super) fn overdraw() {
    LEFT.set(None);
}

pub(super) fn spend_on(value: &Value) -> Option<()> {
    spend(weight(value, MAX_DEPTH).unwrap_or(usize::MAX))
}

fn weight(value: &Value, depth: usize) -> Option<usize> {
    let depth = depth.checked_sub(1)?;
    let inner = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(|item| weight(item, depth)).sum::<Option<_>>()?,
        Value::Object(fields) => {
            let field = |(name, value): (&String, _)| Some(size_of::<Value>() + name.len() + weight(value, depth)?);
            fields.iter().map(field).sum::<Option<_>>()?
        }
        _ => 0,
    };
    Some(size_of::<Value>() + inner)
}
