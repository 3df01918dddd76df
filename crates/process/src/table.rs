//! Columns for a terminal or a log.

use crate::log;

/// One string for each row, with every column as wide as its widest text.
pub fn aligned<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let rows = std::iter::once(headings.map(str::to_uppercase)).chain(rows);
    let rows: Vec<_> = rows.map(|row| row.map(|text| log::inert(&text))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let pad = |row: &[String; N]| {
        let padded: Vec<_> = row.iter().zip(widths).map(|(text, width)| format!("{text:width$}")).collect();
        padded.join("  ").trim_end().to_owned()
    };
    rows.iter().map(pad).collect()
}
