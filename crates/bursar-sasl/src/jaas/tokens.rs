//! The words, strings and marks of a JAAS file.

use std::iter::Peekable;
use std::str::Chars;

#[derive(PartialEq)]
pub(super) enum Token {
    Word(String),
    Quoted(String),
    /// One of `{`, `}`, `=` and `;`.
    Mark(char),
    End,
}

/// A line number, and what is wrong there. It quotes nothing, since any word may be a password.
pub(super) type Fault = (usize, &'static str);

pub(super) struct Tokens<'a> {
    rest: Peekable<Chars<'a>>,
    /// Where the latest token is.
    pub line: usize,
}

impl<'a> Tokens<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { rest: text.chars().peekable(), line: 1 }
    }

    pub(super) fn next(&mut self) -> Result<Token, Fault> {
        while let Some(first) = self.take() {
            match first {
                '{' | '}' | '=' | ';' => return Ok(Token::Mark(first)),
                '"' => return self.quoted().map(Token::Quoted),
                '/' => self.skip_comment()?,
                '#' => return Err((self.line, "start a comment with //, not #")),
                _ if first.is_whitespace() => {}
                _ if is_in_word(first) => {
                    let rest = std::iter::from_fn(|| self.rest.next_if(|&next| is_in_word(next)));
                    return Ok(Token::Word([first].into_iter().chain(rest).collect()));
                }
                _ => return Err((self.line, UNQUOTED)),
            }
        }
        Ok(Token::End)
    }

    fn take(&mut self) -> Option<char> {
        let next = self.rest.next()?;
        self.line += usize::from(next == '\n' || (next == '\r' && self.rest.peek() != Some(&'\n')));
        Some(next)
    }

    fn skip_comment(&mut self) -> Result<(), Fault> {
        let start = self.line;
        match self.take() {
            Some('/') => while self.rest.next_if(|&next| !is_line_end(next)).is_some() {},
            Some('*') => loop {
                let next = self.take().ok_or((start, "this comment never ends; add */"))?;
                if next == '*' && self.rest.next_if_eq(&'/').is_some() {
                    break;
                }
            },
            _ => return Err((start, UNQUOTED)),
        }
        Ok(())
    }

    fn quoted(&mut self) -> Result<String, Fault> {
        let mut text = String::new();
        loop {
            match self.take_in_string()? {
                '"' => return Ok(text),
                '\\' => text.push(self.escaped()?),
                next => text.push(next),
            }
        }
    }

    fn take_in_string(&mut self) -> Result<char, Fault> {
        let next = self.rest.next_if(|&next| !is_line_end(next));
        next.ok_or((self.line, "a quoted value must end on the line where it starts"))
    }

    /// The escapes are those of Java's `StreamTokenizer`, which has no `\u`.
    fn escaped(&mut self) -> Result<char, Fault> {
        Ok(match self.take_in_string()? {
            'a' => '\x07',
            'b' => '\x08',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            first @ '0'..='7' => {
                let more = std::iter::from_fn(|| self.rest.next_if(|next| next.is_digit(8)));
                let digits = [first].into_iter().chain(more.take(if first < '4' { 2 } else { 1 }));
                digits.fold(0, |code, digit| code * 8 + (digit as u8 - b'0')).into()
            }
            other => other,
        })
    }
}

const UNQUOTED: &str = "put the value in straight double quotes";

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || "$_-*.".contains(character)
}

fn is_line_end(character: char) -> bool {
    matches!(character, '\n' | '\r')
}
