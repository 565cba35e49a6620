use super::{Fields, Value};

/// Bounds the recursion. BookKeeper's messages nest once.
const MAX_DEPTH: usize = 16;

impl Fields {
    pub(crate) fn parse(text: &[u8]) -> Result<Self, String> {
        let mut parser = Parser { rest: text };
        parser.fields(None, 0).ok_or_else(|| {
            format!("its text is malformed at byte {}", text.len() - parser.rest.len())
        })
    }
}

/// Each step returns `None` for malformed text.
struct Parser<'a> {
    rest: &'a [u8],
}

impl<'a> Parser<'a> {
    /// Reads fields up to and including `closer`, or to the end of the text.
    fn fields(&mut self, closer: Option<u8>, depth: usize) -> Option<Fields> {
        let mut fields = Vec::new();
        while self.peek() != closer {
            let name = self.word()?;
            let has_colon = self.eat(b':');
            let value = match self.peek()? {
                opener @ (b'{' | b'<') if depth < MAX_DEPTH => {
                    self.next();
                    let closer = if opener == b'{' { b'}' } else { b'>' };
                    Value::Message(self.fields(Some(closer), depth + 1)?)
                }
                _ if !has_colon => return None,
                b'"' | b'\'' => Value::Quoted(self.adjacent_strings()?),
                _ => Value::Word(self.word()?),
            };
            fields.push((name, value));
            let _ = self.eat(b',') || self.eat(b';');
        }
        self.next();
        Some(Fields(fields))
    }

    fn word(&mut self) -> Option<String> {
        self.peek();
        let word =
            self.take(usize::MAX, |byte| byte.is_ascii_alphanumeric() || b"_-+.".contains(&byte));
        (!word.is_empty()).then(|| String::from_utf8_lossy(word).into_owned())
    }

    fn adjacent_strings(&mut self) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        while let Some(quote @ (b'"' | b'\'')) = self.peek() {
            self.next();
            loop {
                match self.next()? {
                    b'\n' => return None,
                    b'\\' => self.escape(&mut bytes)?,
                    byte if byte == quote => break,
                    byte => bytes.push(byte),
                }
            }
        }
        Some(bytes)
    }

    fn escape(&mut self, bytes: &mut Vec<u8>) -> Option<()> {
        if let Some(octal) = self.digits(8, 1, 3) {
            bytes.push(octal as u8);
            return Some(());
        }
        let byte = match self.next()? {
            b'a' => 7,
            b'b' => 8,
            b't' => b'\t',
            b'n' => b'\n',
            b'v' => 11,
            b'f' => 12,
            b'r' => b'\r',
            b'x' => self.digits(16, 1, 2)? as u8,
            letter @ (b'u' | b'U') => {
                let count = if letter == b'u' { 4 } else { 8 };
                let character = char::from_u32(self.digits(16, count, count)?)?;
                bytes.extend(character.encode_utf8(&mut [0; 4]).as_bytes());
                return Some(());
            }
            byte @ (b'"' | b'\'' | b'\\' | b'?') => byte,
            _ => return None,
        };
        bytes.push(byte);
        Some(())
    }

    fn digits(&mut self, radix: u32, fewest: usize, most: usize) -> Option<u32> {
        let digits = self.take(most, |byte| char::from(byte).is_digit(radix));
        let digits = str::from_utf8(digits).ok().filter(|digits| digits.len() >= fewest)?;
        u32::from_str_radix(digits, radix).ok()
    }

    /// The next byte that is neither space nor comment.
    fn peek(&mut self) -> Option<u8> {
        loop {
            self.rest = self.rest.trim_ascii_start();
            match self.rest.first() {
                Some(b'#') => self.take(usize::MAX, |byte| byte != b'\n'),
                byte => return byte.copied(),
            };
        }
    }

    fn eat(&mut self, byte: u8) -> bool {
        self.peek() == Some(byte) && self.next().is_some()
    }

    fn next(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn take(&mut self, most: usize, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let count = self.rest.iter().take(most).take_while(|&&byte| wanted(byte)).count();
        let taken;
        (taken, self.rest) = self.rest.split_at(count);
        taken
    }
}
