//! Protobuf's wire format. Perfetto's slices are encoded before they are sorted and get their track afterwards,
//! so messages here are plain bytes.

#[derive(Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    #[inline]
    fn varint(&mut self, mut value: u64) -> &mut Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    #[inline]
    pub fn number(&mut self, field: u32, value: impl Into<u64>) -> &mut Self {
        self.varint(u64::from(field) << 3).varint(value.into())
    }

    pub fn fixed(&mut self, field: u32, value: u64) -> &mut Self {
        self.varint(u64::from(field) << 3 | 1).raw(&value.to_le_bytes())
    }

    pub fn text(&mut self, field: u32, text: &str) -> &mut Self {
        self.nested(field, |message| message.raw(text.as_bytes()))
    }

    #[inline]
    pub fn nested(&mut self, field: u32, fill: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        // Most lengths take the one byte that is left for them here.
        let start = self.varint(u64::from(field) << 3 | 2).raw(&[0]).0.len();
        let end = fill(self).0.len();
        if end - start < 0x80 {
            self.0[start - 1] = (end - start) as u8;
            return self;
        }
        self.varint((end - start) as u64);
        self.0.swap(start - 1, end);
        self.0.remove(end);
        let further = self.0.len() - end;
        self.0[start..].rotate_right(further);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_comes_before_its_content_however_many_bytes_it_takes() {
        for (length, head) in [
            (0, &[0x12, 0][..]),
            (127, &[0x12, 127]),
            (300, &[0x12, 0xac, 2]),
            (16384, &[0x12, 0x80, 0x80, 1]),
        ] {
            let text: String = ('a'..='z').cycle().take(length).collect();
            assert_eq!(Message::default().text(2, &text).0, [head, text.as_bytes()].concat());
        }
    }
}
