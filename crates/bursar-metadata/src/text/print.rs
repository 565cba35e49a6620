use std::fmt::Display;

/// Prints a message as protobuf-java does. Each call prints one line per value given.
#[derive(Default)]
pub(crate) struct Printer {
    text: String,
    indent: usize,
}

impl Printer {
    pub(crate) fn word(&mut self, name: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.line(&format!("{name}: {value}"));
        }
    }

    pub(crate) fn quoted(&mut self, name: &str, values: impl IntoIterator<Item: AsRef<[u8]>>) {
        for value in values {
            self.line(&format!("{name}: \"{}\"", escape(value.as_ref())));
        }
    }

    pub(crate) fn message(&mut self, name: &str, fields: impl FnOnce(&mut Self)) {
        self.line(&format!("{name} {{"));
        self.indent += 2;
        fields(self);
        self.indent -= 2;
        self.line("}");
    }

    pub(crate) fn finish(self) -> String {
        self.text
    }

    fn line(&mut self, line: &str) {
        self.text.extend(std::iter::repeat_n(' ', self.indent));
        self.text.push_str(line);
        self.text.push('\n');
    }
}

fn escape(bytes: &[u8]) -> String {
    let mut text = String::new();
    for &byte in bytes {
        match byte {
            8 => text.push_str("\\b"),
            b'\t' => text.push_str("\\t"),
            b'\n' => text.push_str("\\n"),
            12 => text.push_str("\\f"),
            b'\r' => text.push_str("\\r"),
            b'"' | b'\'' | b'\\' => text.extend(['\\', byte.into()]),
            b' '..=b'~' => text.push(byte.into()),
            _ => text.push_str(&format!("\\{byte:03o}")),
        }
    }
    text
}
