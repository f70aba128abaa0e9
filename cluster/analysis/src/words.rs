//! Sets of words, such as stop words and protected words.

use crate::unicode::lowercase;

#[derive(Debug, Default)]
pub(crate) struct WordSet {
    words: foldhash::HashSet<Box<str>>,
    ignores_case: bool,
}

impl WordSet {
    pub fn new<T: AsRef<str>>(words: impl IntoIterator<Item = T>, ignores_case: bool) -> Self {
        let stored = |word: T| match ignores_case {
            true => word.as_ref().chars().map(lowercase).collect(),
            false => word.as_ref().into(),
        };
        Self { words: words.into_iter().map(stored).collect(), ignores_case }
    }

    pub fn contains(&self, word: &str) -> bool {
        if self.ignores_case && word.chars().any(|it| lowercase(it) != it) {
            return self.words.contains(&*word.chars().map(lowercase).collect::<String>());
        }
        self.words.contains(word)
    }

    pub fn longest_bytes(&self) -> usize {
        self.words.iter().map(|word| word.len()).max().unwrap_or(0)
    }
}
