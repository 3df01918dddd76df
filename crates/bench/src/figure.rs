//! One measured value with its target, and the two ways to print a list of them.

use serde::Serialize;
use serde_json::json;

#[derive(Serialize)]
pub struct Figure {
    name: String,
    value: f64,
    unit: &'static str,
    at_most: Option<f64>,
}

impl Figure {
    pub fn new(name: impl Into<String>, value: f64, unit: &'static str) -> Self {
        Self { name: name.into(), value, unit, at_most: None }
    }

    pub fn at_most(self, limit: impl Into<Option<f64>>) -> Self {
        Self { at_most: limit.into(), ..self }
    }

    pub fn is_met(&self) -> Option<bool> {
        self.at_most.map(|limit| self.value <= limit)
    }
}

/// The share `part` of the values is no larger than this. With no values it is NaN, which meets no target.
pub fn quantile(values: impl IntoIterator<Item = f64>, part: f64) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    let rank = (values.len() as f64 * part).ceil() as usize;
    values.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

pub fn table(figures: &[Figure]) -> String {
    let width = figures.iter().map(|figure| figure.name.chars().count()).max().unwrap_or(0);
    let row = |figure: &Figure| {
        let Figure { name, value, unit, at_most } = figure;
        let verdict = if figure.is_met() == Some(true) { "met" } else { "MISSED" };
        let target = at_most.map(|limit| format!("at most {limit}: {verdict}")).unwrap_or_default();
        let digits = if value.fract() == 0.0 { 0 } else { 2 };
        format!("{name:width$}  {value:9.digits$} {unit:3}  {target}").trim_end().to_owned()
    };
    figures.iter().map(row).collect::<Vec<_>>().join("\n")
}

pub fn json(figures: &[Figure]) -> String {
    let entry = |figure: &Figure| {
        let mut entry = json!(figure);
        entry["met"] = json!(figure.is_met());
        entry
    };
    format!("{:#}", json!({"version": 1, "figures": Vec::from_iter(figures.iter().map(entry))}))
}
