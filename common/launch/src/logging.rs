//! The log: one line an event, on standard error.

use std::fmt;
use std::sync::OnceLock;

use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

static SUBJECT: OnceLock<String> = OnceLock::new();

/// Has every later line say what this process is for, where several share one log.
pub fn name_subject(subject: String) {
    let _ = SUBJECT.set(subject + ": ");
}

/// Whether standard error leads to systemd's journal, which takes a priority from each line.
fn is_journal() -> bool {
    let own = rustix::fs::fstat(std::io::stderr()).map(|it| format!("{}:{}", it.st_dev, it.st_ino));
    own.is_ok_and(|own| std::env::var("JOURNAL_STREAM") == Ok(own))
}

/// Starts logging at the level in `GPUGATE_LOG`, or at `info`.
pub fn init(program: &'static str) {
    let setting = std::env::var("GPUGATE_LOG").ok().filter(|level| !level.is_empty());
    let level = setting.as_deref().map(str::parse::<LevelFilter>);
    let filter = Targets::new()
        .with_default(level.clone().and_then(Result::ok).unwrap_or(LevelFilter::INFO));
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    let line = Line { program, is_journal: is_journal() };
    tracing_subscriber::registry().with(lines.event_format(line)).with(filter).init();
    if let Some(Err(_)) = level {
        tracing::warn!(
            "GPUGATE_LOG is not one of off, error, warn, info, debug and trace; using info"
        );
    }
}

struct Line {
    program: &'static str,
    is_journal: bool,
}

impl<S, N> FormatEvent<S, N> for Line
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let (priority, level) = match *event.metadata().level() {
            Level::ERROR => (3, "error: "),
            Level::WARN => (4, "warning: "),
            Level::INFO => (6, ""),
            _ => (7, ""),
        };
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        if self.is_journal {
            write!(out, "<{priority}>")?;
        } else {
            write!(out, "{}: {level}", self.program)?;
        }
        out.write_str(SUBJECT.get().map_or("", String::as_str))?;
        // A name from a user or a device must not forge a line or drive the terminal.
        for c in message.trim_end().chars() {
            if c.is_control() { write!(out, "{}", c.escape_default())? } else { out.write_char(c)? }
        }
        writeln!(out)
    }
}
