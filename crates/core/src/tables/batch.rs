//! Rows in batches, each with its own texts, so that memory stays flat however many names there are.

use std::ops::Index;

/// A string of one batch. The default is the empty string.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Text(pub u32);

impl Text {
    /// Below [`Texts::len`], for tables of what has been worked out about each text.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The strings of a batch, end to end.
pub struct Texts {
    all: String,
    bounds: Vec<usize>,
}

impl Default for Texts {
    fn default() -> Self {
        Self { all: String::new(), bounds: vec![0, 0] }
    }
}

impl Texts {
    #[allow(clippy::len_without_is_empty, reason = "the empty string is always there")]
    #[inline]
    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    /// The size of all the texts together.
    pub fn bytes(&self) -> usize {
        self.all.len()
    }

    /// The same texts, each changed.
    pub fn mapped(&self, change: impl Fn(&str) -> std::borrow::Cow<'_, str>) -> Self {
        let mut mapped = Self::default();
        for bounds in self.bounds[1..].windows(2) {
            mapped.add(change(&self.all[bounds[0]..bounds[1]]).as_bytes());
        }
        mapped
    }

    /// Bytes that are not UTF-8 become U+FFFD.
    pub fn add(&mut self, text: &[u8]) -> Text {
        self.all.push_str(&String::from_utf8_lossy(text));
        self.bounds.push(self.all.len());
        Text(self.len() as u32 - 1)
    }
}

impl Index<Text> for Texts {
    type Output = str;

    #[inline]
    fn index(&self, text: Text) -> &str {
        &self.all[self.bounds[text.index()]..self.bounds[text.index() + 1]]
    }
}

#[derive(Default)]
pub struct Batch<R> {
    pub rows: Vec<R>,
    pub texts: Texts,
}
