//! The grammar: `Section { module flag key=value ...; ... };`.

use std::collections::BTreeMap;

use super::tokens::{Fault, Token, Tokens};

const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

pub(super) struct Entry {
    pub class: String,
    /// Each key's last value, not yet expanded, with its line.
    pub options: BTreeMap<String, (String, usize)>,
}

pub(super) fn parse(text: &str) -> Result<BTreeMap<String, Vec<Entry>>, Fault> {
    let (mut tokens, mut sections) = (Tokens::new(text), BTreeMap::new());
    loop {
        let name = match tokens.next()? {
            Token::End => return Ok(sections),
            Token::Mark(';') => continue,
            Token::Word(name) | Token::Quoted(name) => name,
            Token::Mark(_) => return Err((tokens.line, "expected the name of a section")),
        };
        let line = tokens.line;
        if tokens.next()? != Token::Mark('{') {
            return Err((line, "expected { after the name of a section"));
        }
        if sections.insert(name, entries(&mut tokens)?).is_some() {
            return Err((line, "an earlier section has the same name; remove one"));
        }
    }
}

fn entries(tokens: &mut Tokens) -> Result<Vec<Entry>, Fault> {
    let mut entries = Vec::new();
    loop {
        let class = match tokens.next()? {
            Token::Mark('}') => return Ok(entries),
            Token::Word(class) | Token::Quoted(class) => class,
            _ => return Err((tokens.line, "expected a login module, or } to end the section")),
        };
        let line = tokens.line;
        if !matches!(tokens.next()?, Token::Word(flag) if FLAGS.contains(&&*flag.to_lowercase())) {
            return Err((line, "expected a login module and then a flag, such as required"));
        }
        entries.push(Entry { class, options: options(tokens)? });
    }
}

fn options(tokens: &mut Tokens) -> Result<BTreeMap<String, (String, usize)>, Fault> {
    let mut options = BTreeMap::new();
    loop {
        let previous_line = tokens.line;
        let key = match tokens.next()? {
            Token::Mark(';') => return Ok(options),
            Token::Word(key) | Token::Quoted(key) => key,
            _ => return Err((previous_line, "expected ; after the module's last option")),
        };
        let line = tokens.line;
        let (Token::Mark('='), Token::Word(value) | Token::Quoted(value)) =
            (tokens.next()?, tokens.next()?)
        else {
            return Err((line, "expected an option such as key=\"value\""));
        };
        options.insert(key, (value, tokens.line));
    }
}
