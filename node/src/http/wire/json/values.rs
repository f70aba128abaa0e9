//! Extracts the values at a set of field paths from a document, in one pass.

use std::collections::BTreeSet;
use std::ops::Bound;

use pawl_cluster::search::tokens::Tokens;

use super::unquote;

/// Calls `visit` with the path and the text of each string, number, boolean or null at one of the
/// dotted `paths`. Arrays are flattened at every level.
pub(crate) fn values_at<'p>(
    json: &[u8],
    paths: &'p BTreeSet<String>,
    visit: impl FnMut(&'p str, &[u8]),
) {
    ValueWalker { tokens: Tokens(json), paths, prefix: String::new(), visit }.value(None);
}

struct ValueWalker<'a, 'p, F> {
    tokens: Tokens<'a>,
    paths: &'p BTreeSet<String>,
    /// The names of the enclosing fields, each followed by a dot.
    prefix: String,
    visit: F,
}

impl<'p, F: FnMut(&'p str, &[u8])> ValueWalker<'_, 'p, F> {
    /// Walks the next value. `path` is its path, if that is one of the requested paths.
    fn value(&mut self, path: Option<&'p str>) {
        match (self.tokens.peek(), path) {
            (Some(b'['), _) => {
                self.tokens.next();
                while self.tokens.has_more() {
                    self.value(path);
                }
            }
            (Some(b'{'), _) if self.has_paths_below() => {
                self.tokens.next();
                while self.tokens.has_more() {
                    self.field();
                }
            }
            (Some(b'{'), _) | (_, None) => drop(self.tokens.take_value()),
            (_, Some(path)) => (self.visit)(path, self.tokens.take_value()),
        }
    }

    fn field(&mut self) {
        let parent_len = self.prefix.len();
        self.prefix += &unquote(self.tokens.take_value()).unwrap_or_default();
        let path = self.paths.get(&self.prefix).map(String::as_str);
        self.prefix.push('.');
        self.value(path);
        self.prefix.truncate(parent_len);
    }

    fn has_paths_below(&self) -> bool {
        let mut later =
            self.paths.range::<str, _>((Bound::Included(&*self.prefix), Bound::Unbounded));
        later.next().is_some_and(|path| path.starts_with(&self.prefix))
    }
}
