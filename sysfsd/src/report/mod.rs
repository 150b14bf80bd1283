//! The text, JSON and pictures that the commands print.

pub(crate) mod comparison;
pub(crate) mod findings;
pub(crate) mod graphs;
pub(crate) mod machine;
pub(crate) mod svg;

use std::io::{self, BufWriter, ErrorKind, Write};
use std::ops::AddAssign;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

const WIDTH: usize = 100;

/// Where a report goes as it is made, as a large machine's would not fit in memory. After a
/// failure it takes nothing more.
pub(crate) struct Stream<'a> {
    out: &'a mut dyn Write,
    status: io::Result<()>,
}

impl<'a> Stream<'a> {
    fn new(out: &'a mut dyn Write) -> Self {
        Self { out, status: Ok(()) }
    }

    pub(crate) fn json(&mut self, value: &impl Serialize) {
        self.status = serde_json::to_writer_pretty(&mut self.out, value).map_err(Into::into);
        *self += "\n";
    }
}

impl AddAssign<&str> for Stream<'_> {
    fn add_assign(&mut self, text: &str) {
        if self.status.is_ok() {
            self.status = self.out.write_all(text.as_bytes());
        }
    }
}

/// Replaces a file with what `make` writes, or with `-` prints that.
pub(crate) fn stream(file: &Path, make: impl FnOnce(&mut Stream<'_>)) -> Result<()> {
    let write = |out: &mut dyn Write| {
        let mut stream = Stream::new(out);
        make(&mut stream);
        stream.status.and_then(|()| stream.out.flush())
    };
    if file != Path::new("-") {
        return Ok(topology::save_with(file, write)?);
    }
    match write(&mut BufWriter::new(io::stdout().lock())) {
        // A reader that has seen enough, such as `head`, is no failure.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

pub(crate) fn print(text: &str) -> Result<()> {
    write(Path::new("-"), text)
}

pub(crate) fn write(file: &Path, text: &str) -> Result<()> {
    stream(file, |out| *out += text)
}

pub(crate) fn json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}

/// A name from a file must not forge a line or drive the terminal.
fn printable(text: &str) -> String {
    let is_unfit = |c: char| {
        c.is_control()
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(is_unfit) {
        return text.to_owned();
    }
    text.chars()
        .flat_map(|c| if is_unfit(c) { c.escape_default().collect() } else { vec![c] })
        .collect()
}

/// "1 GPU", "2 GPUs".
fn count(number: usize, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

/// Lines for a terminal.
#[derive(Default)]
struct Page(String);

impl Page {
    fn line(&mut self, text: &str) {
        self.0.extend([printable(text).trim_end(), "\n"]);
    }

    fn gap(&mut self) {
        if !matches!(&*self.0, "" | "\n") && !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
    }

    /// Wraps `text` to the right of `label`.
    fn paragraph(&mut self, label: &str, text: &str) {
        let (mut line, indent) = (label.to_owned(), label.chars().count());
        for word in text.split(' ') {
            if line.chars().count() + word.chars().count() > WIDTH && line.chars().count() > indent
            {
                self.line(&std::mem::replace(&mut line, " ".repeat(indent)));
            }
            line.extend([word, " "]);
        }
        self.line(&line);
    }

    fn table(&mut self, indent: &str, rows: &[Vec<String>]) {
        self.0.extend(table_lines(indent, rows.iter().cloned()));
    }

    fn assumed(&mut self, assumed: &[String]) {
        if !assumed.is_empty() {
            self.gap();
            self.line("Assumed, as the source does not say:");
            assumed.iter().for_each(|what| self.paragraph("  - ", what));
        }
    }
}

/// Lines up the cells of each column. The rows are made twice, and never all held.
fn table_lines(
    indent: &str,
    rows: impl Iterator<Item = Vec<String>> + Clone,
) -> impl Iterator<Item = String> {
    let mut widths = Vec::new();
    for row in rows.clone() {
        // A row's last cell may be as long as it likes.
        let cells = row.split_last().map_or(&[][..], |(_, others)| others);
        widths.resize(widths.len().max(row.len()), 0);
        for (width, cell) in widths.iter_mut().zip(cells) {
            *width = printable(cell).chars().count().max(*width);
        }
    }
    rows.map(move |row| {
        let mut line = indent.to_owned();
        for (cell, width) in row.iter().map(|cell| printable(cell)).zip(&widths) {
            line += &cell;
            line.extend(std::iter::repeat_n(' ', width.saturating_sub(cell.chars().count()) + 2));
        }
        line.trim_end().to_owned() + "\n"
    })
}
