//! Log lines as Cloud Logging reads them: one flat JSON object each, with `severity`, `message` and `time`.

use std::fmt;

use serde_json::{Map, Value};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{
    fmt::{
        FmtContext, FormatEvent, FormatFields, FormattedFields, MakeWriter,
        format::{JsonFields, Writer},
    },
    registry::LookupSpan,
    util::SubscriberInitExt,
};

/// Sends every `tracing` event of this process to standard output.
pub fn init() {
    subscriber(std::io::stdout).init();
}

fn subscriber<W>(output: W) -> impl Subscriber + Send + Sync
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    tracing_subscriber::fmt().fmt_fields(JsonFields::new()).event_format(CloudLogging).with_writer(output).finish()
}

/// The ready-made formats nest the spans' fields, or repeat a key that two spans share.
struct CloudLogging;

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, JsonFields> for CloudLogging {
    fn format_event(
        &self,
        context: &FmtContext<'_, S, JsonFields>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        // Of two fields with one name, the inner one wins.
        let mut line = Map::new();
        for span in context.event_scope().into_iter().flat_map(|scope| scope.from_root()) {
            if let Some(fields) = span.extensions().get::<FormattedFields<JsonFields>>() {
                line.extend(parse(fields));
            }
        }
        let mut own = String::new();
        context.format_fields(Writer::new(&mut own), event)?;
        line.extend(parse(&own));
        line.insert("severity".into(), severity(*event.metadata().level()).into());
        line.insert("time".into(), jiff::Timestamp::now().to_string().into());
        writeln!(writer, "{}", Value::Object(line))
    }
}

fn parse(fields: &str) -> Map<String, Value> {
    serde_json::from_str(fields).unwrap_or_default()
}

fn severity(level: Level) -> &'static str {
    match level {
        Level::ERROR => "ERROR",
        Level::WARN => "WARNING",
        Level::INFO => "INFO",
        Level::DEBUG | Level::TRACE => "DEBUG",
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use serde_json::json;
    use tracing::field::Empty;

    use super::*;

    #[test]
    fn a_line_has_googles_fields_and_those_of_every_enclosing_span() {
        const HOSTILE: &str = "two\nlines \"quoted\"\n::error::";
        let (mut reader, writer) = std::io::pipe().unwrap();
        tracing::subscriber::with_default(subscriber(std::sync::Mutex::new(writer)), || {
            let run = tracing::info_span!("run", cell = HOSTILE, step = "outer", attempt_id = Empty).entered();
            tracing::info!("before");
            let _inner = tracing::info_span!("step", step = "inner").entered();
            run.record("attempt_id", "abc");
            tracing::debug!("too fine");
            tracing::warn!(tries = 2, severity = "forged", "{HOSTILE}");
        });
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        let mut lines: Vec<Map<String, Value>> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        for line in &mut lines {
            line.remove("time").unwrap().as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        }
        let expected = json!([
            {"severity": "INFO", "message": "before", "cell": HOSTILE, "step": "outer"},
            {"severity": "WARNING", "message": HOSTILE, "cell": HOSTILE, "step": "inner", "attempt_id": "abc", "tries": 2},
        ]);
        assert_eq!(json!(lines), expected);
    }
}
