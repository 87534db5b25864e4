//! One copy of each text.

use std::rc::Rc;

use foldhash::HashSet;

#[derive(Default)]
pub struct TextPool(HashSet<Rc<str>>);

impl TextPool {
    pub fn get(&mut self, text: &str) -> Rc<str> {
        if let Some(known) = self.0.get(text) {
            return known.clone();
        }
        let text: Rc<str> = text.into();
        self.0.insert(text.clone());
        text
    }
}
