//! Collects the findings of an import's check, prints them, and decides whether the import
//! proceeds.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Write;

use anyhow::{Result, ensure};

use crate::cli::ImportArgs;
use crate::remote::printable;

/// The most indices, fields or documents that one line lists. The rest are only counted.
const MAX_LISTED_ITEMS: usize = 12;

/// How serious a finding is, from most to least. The report relies on this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Severity {
    /// The import cannot proceed.
    Error,
    /// Some data would be missing. With `--allow-changes`, the rest is imported, but the import
    /// still exits with a failure.
    DataLoss,
    /// A field cannot be indexed as in the source.
    UnsearchableField,
    /// Some other request would get a different result than in the source.
    Change,
    /// Worth knowing, but no reason to stop.
    Notice,
}

impl Severity {
    fn heading(self) -> &'static str {
        match self {
            Self::Error => "Fix these first:",
            Self::DataLoss => "Data would be missing:",
            Self::UnsearchableField => {
                "Pawl cannot index these fields as the source does. To map them differently, \
                 create the index first. With --allow-changes their values are stored, but a query \
                 on them returns 400:"
            }
            Self::Change => "Other results would change:",
            Self::Notice => "Notices:",
        }
    }
}

#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct TruncatedList {
    listed: Vec<String>,
    omitted: u64,
}

impl TruncatedList {
    fn add(&mut self, name: String) {
        match self.listed.len() {
            _ if self.listed.contains(&name) => {}
            MAX_LISTED_ITEMS => self.omitted += 1,
            _ => self.listed.push(name),
        }
    }
}

impl Display for TruncatedList {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.listed.join(", "))?;
        if self.omitted > 0 { write!(f, " and {} more", self.omitted) } else { Ok(()) }
    }
}

/// The findings of a check. The key is a severity, a message and a subject (usually an index), and
/// the value lists the affected items, such as fields.
#[derive(Debug, Default)]
pub(super) struct ImportReport(BTreeMap<(Severity, String, String), TruncatedList>);

impl ImportReport {
    pub fn add(&mut self, severity: Severity, subject: &str, message: impl Display) {
        self.entry(severity, subject, message);
    }

    /// Adds a finding about one item. Items with the same subject and message are listed on one
    /// line, after the message and a colon.
    pub fn add_item(
        &mut self,
        severity: Severity,
        subject: &str,
        message: impl Display,
        item: impl Display,
    ) {
        self.entry(severity, subject, message).add(item.to_string());
    }

    fn entry(
        &mut self,
        severity: Severity,
        subject: &str,
        message: impl Display,
    ) -> &mut TruncatedList {
        self.0.entry((severity, message.to_string(), subject.into())).or_default()
    }

    /// Returns the subjects that will be missing some data.
    pub fn subjects_with_data_loss(&self) -> impl Iterator<Item = &str> {
        self.0.keys().filter(|key| key.0 == Severity::DataLoss).map(|key| key.2.as_str())
    }

    /// Prints the findings, and fails if they stop the import. Otherwise returns whether to write,
    /// which is false for a dry run.
    pub fn print_and_check(&self, args: &ImportArgs) -> Result<bool> {
        let mut out: Box<dyn Write> =
            if args.dry_run { Box::new(std::io::stdout()) } else { Box::new(std::io::stderr()) };
        self.lines().iter().try_for_each(|line| writeln!(out, "{}", printable(line)))?;

        let worst = self.0.keys().next().map_or(Severity::Notice, |key| key.0);
        ensure!(worst != Severity::Error, "nothing was written");
        ensure!(
            worst == Severity::Notice || args.allow_changes,
            "nothing was written. Resolve these problems, or accept them with --allow-changes"
        );
        if args.dry_run {
            ensure!(
                worst != Severity::DataLoss,
                "nothing was written. The import would be incomplete"
            );
            writeln!(out, "The import would proceed. Nothing was written.")?;
        }
        Ok(!args.dry_run)
    }

    /// Formats the report. Subjects with identical findings share a line.
    pub fn lines(&self) -> Vec<String> {
        let mut merged: BTreeMap<_, TruncatedList> = BTreeMap::new();
        for ((severity, message, subject), items) in &self.0 {
            merged.entry((*severity, message, items)).or_default().add(subject.clone());
        }

        let mut lines = Vec::new();
        let mut last = None;
        for ((severity, message, items), subjects) in merged {
            if last.replace(severity) != Some(severity) {
                lines.push(severity.heading().into());
            }
            let colon = if items.listed.is_empty() { "" } else { ": " };
            lines.push(format!("  {subjects}: {message}{colon}{items}"));
        }
        lines
    }
}

/// Prints a status line about an index to standard error.
pub(super) fn print_status(index: &str, text: impl Display) {
    eprintln!("{}", printable(&format!("{index}: {text}")));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_indices_with_the_same_findings_take_one_line() {
        let mut report = ImportReport::default();
        for day in 10..40 {
            for field in ["from", "to"] {
                report.add_item(Severity::Change, &format!("d{day}"), "no shapes", field);
            }
        }
        let indices = "d10, d11, d12, d13, d14, d15, d16, d17, d18, d19, d20, d21 and 18 more";
        assert_eq!(report.lines()[1..], [format!("  {indices}: no shapes: from, to")]);
    }
}
