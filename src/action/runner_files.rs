//! The two files through which the runner takes a step's outputs and summary.
//!
//! They are opened before anything is sent, so that a fence never ends with no way to say so. They are appended to
//! and never replaced, so that they stay the runner's own.

use std::fs::File;
use std::io::Write;

use cellfence_core::{Check, Reason};
use cellfence_process::log;

const OUTPUT: &str = "GITHUB_OUTPUT";
const SUMMARY: &str = "GITHUB_STEP_SUMMARY";
/// GitHub drops a larger summary whole.
const MAX_SUMMARY_BYTES: u64 = 1 << 20;

pub(super) struct RunnerFiles {
    output: Option<File>,
    summary: Option<File>,
}

impl RunnerFiles {
    /// Also returns a failed check for each file that is named and cannot be written.
    pub fn open() -> (Self, Vec<Check>) {
        let mut faults = Vec::new();
        let mut open = |variable| {
            let path = std::env::var_os(variable).filter(|path| !path.is_empty())?;
            // Writing nothing already fails on some files that can be opened.
            let file =
                File::options().append(true).create(true).open(path).and_then(|mut file| file.write(&[]).map(|_| file));
            file.map_err(|error| {
                faults.push(Check::new(variable, Reason::RunnerUnusable, "a writable file", error, false))
            })
            .ok()
        };
        (Self { output: open(OUTPUT), summary: open(SUMMARY) }, faults)
    }

    /// `summary` is told how many bytes it may take.
    pub fn write(&mut self, outputs: &str, summary: impl FnOnce(usize) -> String) {
        append(OUTPUT, self.output.as_mut(), outputs);
        let used = self.summary.as_ref().and_then(|file| file.metadata().ok()).map_or(0, |metadata| metadata.len());
        append(SUMMARY, self.summary.as_mut(), &summary(MAX_SUMMARY_BYTES.saturating_sub(used) as usize));
    }
}

fn append(variable: &str, file: Option<&mut File>, text: &str) {
    if let Some(Err(error)) = file.map(|file| file.write_all(text.as_bytes())) {
        log::annotate("error", "cellfence", &format!("Cannot write {variable}: {error}. The result is in the log."));
    }
}
