//! Protobuf's text format, which BookKeeper uses for cookies and format 2 ledgers.

mod parse;
mod print;

pub(crate) use print::Printer;

/// A parsed message. Unknown names are ignored, and a repeated scalar keeps its last value.
pub(crate) struct Fields(Vec<(String, Value)>);

enum Value {
    /// A number or an enum's name.
    Word(String),
    Quoted(Vec<u8>),
    Message(Fields),
}

impl Fields {
    /// Every value of the field `name`, each of which `read` must accept.
    fn all<'a, T>(
        &'a self,
        name: &str,
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Vec<T>, String> {
        let values = self.0.iter().filter(|(field, _)| field == name);
        values.map(|(_, value)| read(value).ok_or_else(|| format!("its {name} is wrong"))).collect()
    }

    pub(crate) fn integer<T: TryFrom<i128>>(&self, name: &str) -> Result<Option<T>, String> {
        Ok(self.all(name, |value| value.integer()?.try_into().ok())?.pop())
    }

    /// An enum's number, given the names of its values from 1.
    pub(crate) fn choice(&self, name: &str, names: &[&str]) -> Result<Option<i32>, String> {
        let read = |value: &Value| {
            let named = (1..).zip(names).find(|(_, name)| value.word() == Some(name));
            named.map(|(number, _)| number).or_else(|| value.integer()?.try_into().ok())
        };
        Ok(self.all(name, read)?.pop())
    }

    pub(crate) fn bytes(&self, name: &str) -> Result<Option<Vec<u8>>, String> {
        Ok(self.all(name, Value::quoted)?.pop())
    }

    pub(crate) fn strings(&self, name: &str) -> Result<Vec<String>, String> {
        self.all(name, |value| String::from_utf8(value.quoted()?).ok())
    }

    pub(crate) fn string(&self, name: &str) -> Result<Option<String>, String> {
        Ok(self.strings(name)?.pop())
    }

    pub(crate) fn messages<T>(
        &self,
        name: &str,
        read: impl Fn(&Self) -> Result<T, String>,
    ) -> Result<Vec<T>, String> {
        self.all(name, Value::message)?.into_iter().map(read).collect()
    }
}

impl Value {
    fn word(&self) -> Option<&str> {
        if let Self::Word(word) = self { Some(word) } else { None }
    }

    fn quoted(&self) -> Option<Vec<u8>> {
        if let Self::Quoted(bytes) = self { Some(bytes.clone()) } else { None }
    }

    fn message(&self) -> Option<&Fields> {
        if let Self::Message(fields) = self { Some(fields) } else { None }
    }

    fn integer(&self) -> Option<i128> {
        let word = self.word()?;
        let (sign, digits) = word.strip_prefix('-').map_or((1, word), |digits| (-1, digits));
        let (radix, digits) = match digits.as_bytes() {
            [b'0', b'x' | b'X', ..] => (16, &digits[2..]),
            [b'0', ..] => (8, digits),
            _ => (10, digits),
        };
        Some(sign * i128::from(u64::from_str_radix(digits, radix).ok()?))
    }
}
