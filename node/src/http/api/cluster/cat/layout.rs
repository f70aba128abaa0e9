//! Selects, sorts and formats the columns of a table, as the request's parameters say.

use std::cmp::Ordering;

use hyper::header::ACCEPT;
use pawl_cluster::search::matches_pattern;
use serde_json::Value;

use super::cell::{Row, Units};
use crate::http::wire::error::{ApiError, Result, abbreviate};
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

/// The items of `h` or of `s`.
const MAX_LISTED_COLUMNS: usize = 200;

#[derive(Debug)]
pub(super) struct Column {
    name: &'static str,
    /// Other names, separated by commas.
    aliases: &'static str,
    description: &'static str,
    is_default: bool,
}

impl Column {
    pub const fn new(name: &'static str, aliases: &'static str, description: &'static str) -> Self {
        Self { name, aliases, description, is_default: true }
    }

    /// Makes the column appear only if `h` asks for it.
    pub const fn optional(self) -> Self {
        Self { is_default: false, ..self }
    }

    fn names(&self) -> impl Iterator<Item = &'static str> {
        [self.name].into_iter().chain(self.aliases.split_terminator(','))
    }
}

#[derive(Debug)]
pub(super) struct Layout {
    columns: &'static [Column],
    pub is_help: bool,
    is_json: bool,
    has_header: bool,
    units: Units,
    /// The position of each column to show, and the name by which it was requested.
    selected: Vec<(usize, &'static str)>,
    /// The position of each column to sort by, and whether it descends.
    order: Vec<(usize, bool)>,
}

impl Layout {
    pub fn from_request(columns: &'static [Column], request: &mut Request<'_>) -> Result<Self> {
        let accepts_json = accepts_json(request);
        let params = &mut request.params;
        let formats = [("json", true), ("text", false), ("txt", false)];
        let mut layout = Self {
            columns,
            is_help: params.flag("help")?.unwrap_or(false),
            is_json: params.choice("format", &formats)?.unwrap_or(accepts_json),
            has_header: params.flag("v")?.unwrap_or(false),
            units: Units::from_params(params)?,
            selected: Vec::new(),
            order: Vec::new(),
        };

        let requested = params.list("h")?.unwrap_or_default();
        let sort_keys = params.list("s")?.unwrap_or_default();
        if requested.len().max(sort_keys.len()) > MAX_LISTED_COLUMNS {
            let reason = format!("[h] and [s] may each list at most {MAX_LISTED_COLUMNS} columns");
            return Err(ApiError::illegal_argument(reason));
        }
        requested.iter().try_for_each(|name| layout.select(name))?;
        sort_keys.iter().try_for_each(|key| layout.sort_by(key))?;
        if requested.is_empty() {
            let defaults = columns.iter().enumerate().filter(|(_, it)| it.is_default);
            layout.selected = defaults.map(|(at, it)| (at, it.name)).collect();
        }
        if params.flag("ts")? == Some(false) {
            layout.selected.retain(|(at, _)| !["epoch", "timestamp"].contains(&columns[*at].name));
        }
        if params.flag("pri")? == Some(true) {
            layout.add_primary_columns();
        }
        Ok(layout)
    }

    fn find(&self, name: &str) -> Option<(usize, &'static str)> {
        let mut columns = self.columns.iter().enumerate();
        columns.find_map(|(at, it)| Some((at, it.names().find(|it| *it == name)?)))
    }

    fn select(&mut self, name: &str) -> Result<()> {
        if name.contains('*') {
            for (at, column) in self.columns.iter().enumerate() {
                if column.names().any(|it| matches_pattern(name, it)) && !self.shows(at) {
                    self.selected.push((at, column.name));
                }
            }
            return Ok(());
        }
        match self.find(name) {
            Some(found) if self.selected.contains(&found) => {}
            Some(found) => self.selected.push(found),
            // In JSON a figure that Pawl lacks is simply absent. In text, the later columns would
            // move into its place.
            None if self.is_json => {}
            None => return Err(self.unknown_column(name)),
        }
        Ok(())
    }

    fn sort_by(&mut self, key: &str) -> Result<()> {
        let descending = key.strip_suffix(":desc");
        let name = descending.or(key.strip_suffix(":asc")).unwrap_or(key);
        let (at, _) = self.find(name).ok_or_else(|| self.unknown_column(name))?;
        self.order.push((at, descending.is_some()));
        Ok(())
    }

    /// Follows each column with its counterpart for the primaries alone, if it has one.
    fn add_primary_columns(&mut self) {
        for position in (0..self.selected.len()).rev() {
            let name = format!("pri.{}", self.columns[self.selected[position].0].name);
            if let Some(found) = self.find(&name).filter(|(at, _)| !self.shows(*at)) {
                self.selected.insert(position + 1, found);
            }
        }
    }

    fn shows(&self, column: usize) -> bool {
        self.selected.iter().any(|(at, _)| *at == column)
    }

    /// Whether any column that is shown or sorted by matches one of the patterns.
    pub fn uses(&self, patterns: &[&str]) -> bool {
        let mut used = self.selected.iter().map(|it| it.0).chain(self.order.iter().map(|it| it.0));
        used.any(|at| patterns.iter().any(|it| matches_pattern(it, self.columns[at].name)))
    }

    fn unknown_column(&self, name: &str) -> ApiError {
        let known: Vec<&str> = self.columns.iter().map(|it| it.name).collect();
        let name = abbreviate(name);
        ApiError::illegal_argument(format!("unknown column [{name}], expected one of {known:?}"))
    }

    pub fn help(&self) -> ApiResponse {
        let lines =
            self.columns.iter().map(|it| vec![it.name, "|", it.aliases, "|", it.description]);
        ApiResponse::text(align(&lines.collect::<Vec<_>>()))
    }

    /// Renders rows that have a cell for every column of the table.
    pub fn render(&self, mut rows: Vec<Row>) -> ApiResponse {
        assert!(rows.iter().all(|row| row.len() == self.columns.len()), "a row fits its table");
        rows.sort_by(|one, other| {
            let compare = |&(at, is_descending): &(usize, bool)| match is_descending {
                true => other[at].cmp(&one[at]),
                false => one[at].cmp(&other[at]),
            };
            self.order.iter().map(compare).fold(Ordering::Equal, Ordering::then)
        });
        let format = |row: &Row| -> Vec<Option<String>> {
            self.selected.iter().map(|(at, _)| row[*at].format(self.units)).collect()
        };
        let names = || self.selected.iter().map(|(_, name)| *name);
        if self.is_json {
            let object = |row: &Row| names().zip(format(row)).collect::<Value>();
            return ApiResponse::ok(&rows.iter().map(object).collect());
        }

        let rows: Vec<_> = rows.iter().map(format).collect();
        let lines =
            rows.iter().map(|row| row.iter().map(|it| it.as_deref().unwrap_or("")).collect());
        let header = self.has_header.then(|| names().collect());
        ApiResponse::text(align(&header.into_iter().chain(lines).collect::<Vec<_>>()))
    }
}

/// Pads every cell but the last of its line. As in Elasticsearch, an empty last cell still follows
/// a space, so every line has the same separators.
fn align(lines: &[Vec<&str>]) -> String {
    let padded = lines.first().map_or(0, |line| line.len().saturating_sub(1));
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: Vec<usize> = (0..padded).filter_map(width).collect();
    let cells = lines.iter().flat_map(|line| {
        let cells = line.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$} "));
        cells.chain([format!("{}\n", line.last().unwrap_or(&""))])
    });
    cells.collect()
}

/// Whether the first media type that the client accepts is JSON.
fn accepts_json(request: &Request<'_>) -> bool {
    let accepted = request.head.headers.get(ACCEPT).and_then(|it| it.to_str().ok());
    let first = accepted.and_then(|it| it.split([',', ';']).next()).unwrap_or_default();
    let first = first.trim().to_ascii_lowercase();
    first == "application/json" || first.ends_with("+json")
}
