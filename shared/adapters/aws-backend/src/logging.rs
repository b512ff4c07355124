//! Logging setup for the Lambda functions.

use serde_json::{Map, Value};
use tracing::{Event, Subscriber, level_filters::LevelFilter};
use tracing_subscriber::fmt::format::{JsonFields, Writer};
use tracing_subscriber::fmt::{self, FmtContext, FormatEvent, FormattedFields};
use tracing_subscriber::{
    filter::Targets, layer::SubscriberExt, registry::LookupSpan, util::SubscriberInitExt,
};

/// Formats an event as one JSON object, with its own fields and those of its spans at the top level.
struct FlatJson;

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, JsonFields> for FlatJson {
    fn format_event(
        &self,
        context: &FmtContext<'_, S, JsonFields>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> std::fmt::Result {
        let mut line = String::new();
        let format = fmt::format().json().flatten_event(true).with_current_span(false).with_span_list(false);
        format.format_event(context, Writer::new(&mut line), event)?;
        let mut span_fields = Map::new();
        for span in context.event_scope().into_iter().flat_map(|scope| scope.from_root()) {
            if let Some(json) = span.extensions().get::<FormattedFields<JsonFields>>() {
                span_fields.extend(serde_json::from_str::<Map<String, Value>>(json).unwrap_or_default());
            }
        }
        writer.write_str(line.trim_end().strip_suffix('}').ok_or(std::fmt::Error)?)?;
        for (name, value) in span_fields {
            if event.metadata().fields().field(&name).is_none() {
                write!(writer, ",{}:{value}", Value::from(name))?;
            }
        }
        writer.write_str("}\n")
    }
}

/// Writes one JSON object per line to standard output, at the level in `SPYHOP_LOG` (default `info`). Libraries are
/// limited to `warn`, because at more verbose levels they log requests, including secrets.
pub fn init_logging() {
    let configured_level = std::env::var("SPYHOP_LOG").ok().filter(|text| !text.is_empty());
    let parsed = configured_level.as_deref().map_or(Ok(LevelFilter::INFO), str::parse);
    let level = *parsed.as_ref().unwrap_or(&LevelFilter::INFO);
    let filter = Targets::new().with_default(level.min(LevelFilter::WARN)).with_target("spyhop", level);
    let json_layer = fmt::layer().json().event_format(FlatJson);
    // An error only means that logging is already initialized.
    let _ = tracing_subscriber::registry().with(json_layer).with(filter).try_init();
    if let Err(cause) = parsed {
        tracing::warn!(%cause, "SPYHOP_LOG is not a level; logging at info");
    }
}

/// Formats a handler's error with all its causes, for the Lambda runtime to log and return.
pub fn format_error_chain(error: anyhow::Error) -> String {
    format!("{error:#}")
}
