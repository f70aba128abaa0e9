//! Finds the values that lie at some paths, in one pass.

use std::collections::BTreeSet;
use std::ops::Bound;

use pawl_cluster::search::tokens::Tokens;

use super::unquote;

/// Gives `visit` each string, number, boolean and null at one of the dotted `paths`, with that path.
/// Arrays on the way are looked through.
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
    /// The names on the way here, each with a dot after it.
    prefix: String,
    visit: F,
}

impl<'p, F: FnMut(&'p str, &[u8])> ValueWalker<'_, 'p, F> {
    /// `path` is the one that leads to this value, if it is wanted.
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
