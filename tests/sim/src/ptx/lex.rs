//! Splits PTX into tokens, and hands them out one at a time.

use super::syntax::Literal;
use super::{Result, SyntaxError};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'a> {
    Name(&'a str),
    /// A directive or a modifier, without its dot.
    Dotted(&'a str),
    Number(&'a str),
    /// Without its quotes.
    Text(&'a str),
    Mark(char),
    End,
}

pub(super) struct Tokens<'a> {
    /// With their line numbers. The last is `End`, and is never passed.
    all: Vec<(Token<'a>, u32)>,
    at: usize,
}

fn word_len(text: &str) -> usize {
    let bytes = text.as_bytes();
    let mut len = 1;
    loop {
        match bytes.get(len..) {
            Some([b':', b':', ..]) => len += 2,
            Some([byte, ..]) if byte.is_ascii_alphanumeric() || b"_$".contains(byte) => len += 1,
            _ => return len,
        }
    }
}

fn number_len(text: &str) -> usize {
    let decimal = !matches!(text.as_bytes().get(1), Some(b'x' | b'X' | b'f' | b'F' | b'd' | b'D'));
    let continues = |pair: &&[u8]| {
        let exponent_sign = decimal && b"eE".contains(&pair[0]) && b"+-".contains(&pair[1]);
        pair[1].is_ascii_alphanumeric() || pair[1] == b'.' || exponent_sign
    };
    1 + text.as_bytes().windows(2).take_while(continues).count()
}

impl<'a> Tokens<'a> {
    pub(super) fn new(mut text: &'a str) -> Result<Self> {
        let (mut all, mut line) = (Vec::new(), 1);
        while let Some(first) = text.chars().next() {
            let error = |message: String| SyntaxError { line, message };
            let until = |from: usize, end: &str| match text[from..].find(end) {
                Some(at) => Ok(from + at + end.len()),
                None => Err(error(format!("the closing `{end}` is missing"))),
            };
            let (token, len) = match first {
                _ if first.is_ascii_whitespace() => (None, 1),
                '/' if text.starts_with("//") => (None, text.find('\n').unwrap_or(text.len())),
                '/' if text.starts_with("/*") => (None, until(2, "*/")?),
                '"' => until(1, "\"").map(|len| (Some(Token::Text(&text[1..len - 1])), len))?,
                '.' => (Some(Token::Dotted(&text[1..word_len(text)])), word_len(text)),
                '0'..='9' => (Some(Token::Number(&text[..number_len(text)])), number_len(text)),
                'a'..='z' | 'A'..='Z' | '_' | '$' | '%' => {
                    (Some(Token::Name(&text[..word_len(text)])), word_len(text))
                }
                _ if ",;:{}[]()<>+-=@!|".contains(first) => (Some(Token::Mark(first)), 1),
                _ => return Err(error(format!("unexpected character {first:?}"))),
            };
            all.extend(token.map(|token| (token, line)));
            line += text[..len].matches('\n').count() as u32;
            text = &text[len..];
        }
        all.push((Token::End, all.last().map_or(1, |last| last.1)));
        Ok(Self { all, at: 0 })
    }

    pub(super) fn peek(&self) -> Token<'a> {
        self.all[self.at].0
    }

    pub(super) fn line(&self) -> u32 {
        self.all[self.at].1
    }

    pub(super) fn skip(&mut self) {
        self.at = (self.at + 1).min(self.all.len() - 1);
    }

    /// Takes the rest of a directive that has no semicolon.
    pub(super) fn rest_of_line(&mut self) -> Vec<Token<'a>> {
        let (line, mut tokens) = (self.line(), Vec::new());
        while self.line() == line && self.peek() != Token::End {
            tokens.push(self.peek());
            self.skip();
        }
        tokens
    }

    pub(super) fn skip_past(&mut self, mark: char) -> Result<()> {
        while !matches!(self.peek(), Token::End) && self.peek() != Token::Mark(mark) {
            self.skip();
        }
        self.expect(mark)
    }

    pub(super) fn error<T>(&self, message: impl Into<String>) -> Result<T> {
        Err(SyntaxError { line: self.line(), message: message.into() })
    }

    pub(super) fn expected<T>(&self, what: &str) -> Result<T> {
        let found = match self.peek() {
            Token::Name(text) | Token::Number(text) => format!("`{text}`"),
            Token::Dotted(text) => format!("`.{text}`"),
            Token::Mark(mark) => format!("`{mark}`"),
            Token::Text(_) => "a string".into(),
            Token::End => "the end of the text".into(),
        };
        self.error(format!("expected {what}, but found {found}"))
    }

    pub(super) fn eat(&mut self, mark: char) -> bool {
        self.eat_token(Token::Mark(mark))
    }

    pub(super) fn eat_token(&mut self, token: Token<'_>) -> bool {
        let found = self.peek() == token;
        if found {
            self.skip();
        }
        found
    }

    pub(super) fn expect(&mut self, mark: char) -> Result<()> {
        if self.eat(mark) { Ok(()) } else { self.expected(&format!("`{mark}`")) }
    }

    pub(super) fn dotted(&mut self) -> Option<&'a str> {
        let Token::Dotted(word) = self.peek() else { return None };
        self.skip();
        Some(word)
    }

    pub(super) fn name(&mut self) -> Result<&'a str> {
        let Token::Name(name) = self.peek() else { return self.expected("a name") };
        self.skip();
        Ok(name)
    }

    /// Items between commas, up to and including `close`.
    pub(super) fn list<T>(
        &mut self,
        close: char,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(',') {
                return self.expected(&format!("`,` or `{close}`"));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub(super) fn literal(&mut self) -> Result<Literal> {
        let negative = self.eat('-');
        let Token::Number(text) = self.peek() else { return self.expected("a number") };
        let digits = |digits: &str, radix: u32| {
            u64::from_str_radix(digits.trim_end_matches('U'), radix).ok()
        };
        let literal = match (text.to_ascii_lowercase().get(..2), text.get(2..).unwrap_or("")) {
            (Some("0x"), hex) => digits(hex, 16).map(Literal::Integer),
            (Some("0b"), binary) => digits(binary, 2).map(Literal::Integer),
            (Some("0f"), hex) => {
                digits(hex, 16).map(|bits| Literal::Single(f32::from_bits(bits as u32)))
            }
            (Some("0d"), hex) => digits(hex, 16).map(|bits| Literal::Double(f64::from_bits(bits))),
            _ if text.contains(['.', 'e', 'E']) => text.parse().ok().map(Literal::Double),
            _ => digits(text, if text.starts_with('0') { 8 } else { 10 }).map(Literal::Integer),
        };
        let Some(literal) = literal else { return self.expected("a number") };
        self.skip();
        Ok(if negative { literal.negated() } else { literal })
    }

    pub(super) fn integer(&mut self) -> Result<u64> {
        match self.literal()? {
            Literal::Integer(value) => Ok(value),
            _ => self.error("expected an integer"),
        }
    }

    /// A size or a count, which is bounded so that no arithmetic on it can overflow.
    pub(super) fn count(&mut self) -> Result<usize> {
        match self.integer()? {
            count @ 0..=0x7fff_ffff => Ok(count as usize),
            count => self.error(format!("{} is out of range", count as i64)),
        }
    }

    /// The `+8`, `+-8` or `-8` after a name, or 0.
    pub(super) fn offset(&mut self) -> Result<u64> {
        if self.eat('+') || self.peek() == Token::Mark('-') { self.integer() } else { Ok(0) }
    }
}
