//! Finds the values that lie at some paths, in one pass.

use std::collections::BTreeSet;
use std::ops::Bound;

use super::unquote;
use pawl_cluster::search::tokens::Tokens;

/// Gives `found` each string, number, boolean and null at one of the dotted `paths`, with that path.
/// Arrays on the way are looked through.
pub(in crate::http) fn values_at<'p>(
    json: &[u8],
    paths: &'p BTreeSet<String>,
    found: impl FnMut(&'p str, &[u8]),
) {
    Walk { tokens: Tokens(json), paths, prefix: String::new(), found }.value(None);
}

struct Walk<'a, 'p, F> {
    tokens: Tokens<'a>,
    paths: &'p BTreeSet<String>,
    /// The names on the way here, each with a dot after it.
    prefix: String,
    found: F,
}

impl<'p, F: FnMut(&'p str, &[u8])> Walk<'_, 'p, F> {
    /// `path` is the one that leads to this value, if it is wanted.
    fn value(&mut self, path: Option<&'p str>) {
        match (self.tokens.peek(), path) {
            (Some(b'['), _) => {
                self.tokens.next();
                while self.tokens.has_more() {
                    self.value(path);
                }
            }
            (Some(b'{'), _) if self.wants_more() => {
                self.tokens.next();
                while self.tokens.has_more() {
                    self.field();
                }
            }
            (Some(b'{'), _) | (_, None) => drop(self.tokens.value()),
            (_, Some(path)) => (self.found)(path, self.tokens.value()),
        }
    }

    fn field(&mut self) {
        let outside = self.prefix.len();
        self.prefix += &unquote(self.tokens.value()).unwrap_or_default();
        let path = self.paths.get(&self.prefix).map(String::as_str);
        self.prefix.push('.');
        self.value(path);
        self.prefix.truncate(outside);
    }

    fn wants_more(&self) -> bool {
        let mut later =
            self.paths.range::<str, _>((Bound::Included(&*self.prefix), Bound::Unbounded));
        later.next().is_some_and(|path| path.starts_with(&self.prefix))
    }
}
