//! Finds where the attributes and blocks of an HCL body are, without parsing their values.
//!
//! Our parser rejects some expressions that Terraform accepts. With these positions, a reader parses only the value that it
//! needs. Comments, strings and heredocs end exactly where they do for Terraform, so their text is never taken for code.

use std::ops::Range;

/// The text cannot be HCL, as seen at this byte offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not valid HCL at byte {0}")]
pub struct Invalid(pub usize);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item<'a> {
    Attribute {
        name: &'a str,
        start: usize,
        value: Range<usize>,
    },
    /// Labels are without their quotes. The block's own items follow.
    BlockStart {
        name: &'a str,
        start: usize,
        labels: Vec<&'a str>,
    },
    /// The offset after its closing brace.
    BlockEnd(usize),
}

/// The items of a file, nested ones included. It ends after the first error.
pub fn items(text: &str) -> impl Iterator<Item = Result<Item<'_>, Invalid>> {
    let mut scanner = Some(Scanner::new(text));
    std::iter::from_fn(move || {
        let item = scanner.as_mut()?.item().transpose()?;
        scanner.take_if(|_| item.is_err());
        Some(item)
    })
}

/// The length of the expression that `text` starts with. It ends at a line break, comma or closing bracket that is
/// not its own. `None` if it leaves something open.
pub fn expression_len(text: &str) -> Option<usize> {
    let (mut scanner, mut end) = (Scanner::new(text), 0);
    while !scanner.is_before("\r\n,)]}").ok()? && !scanner.rest().is_empty() {
        end = scanner.token().ok()?.1.end;
    }
    Some(end)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Token {
    Word,
    /// A quoted string or a heredoc.
    Template,
    /// All from an opening bracket to its partner.
    Brackets(char),
    Symbol(char),
    LineEnd,
    End,
}

/// What has been opened and not yet closed.
#[derive(Clone, Copy)]
enum Open<'a> {
    Code { closer: char },
    Quotes,
    Heredoc { marker: &'a str },
}

struct Scanner<'a> {
    text: &'a str,
    at: usize,
    /// Where each block starts that has not ended yet.
    blocks: Vec<usize>,
}

impl<'a> Scanner<'a> {
    fn new(text: &'a str) -> Self {
        Self { text, at: 0, blocks: Vec::new() }
    }

    fn item(&mut self) -> Result<Option<Item<'a>>, Invalid> {
        let (name, start) = loop {
            if self.is_before("}")? && self.blocks.pop().is_some() {
                self.at += 1;
                return Ok(Some(Item::BlockEnd(self.at)));
            }
            match self.token()? {
                (Token::LineEnd, _) => {}
                (Token::End, _) => return self.blocks.pop().map_or(Ok(None), |start| Err(Invalid(start))),
                (Token::Word, span) => break (&self.text[span.clone()], span.start),
                (_, span) => return Err(Invalid(span.start)),
            }
        };
        let mut labels = Vec::new();
        while !self.is_before("{")? {
            match self.token()? {
                (Token::Symbol('='), _) if labels.is_empty() => {
                    return Ok(Some(Item::Attribute { name, start, value: self.value()? }));
                }
                (Token::Word | Token::Template, span) => labels.push(self.text[span].trim_matches('"')),
                (_, span) => return Err(Invalid(span.start)),
            }
        }
        self.at += 1;
        self.blocks.push(start);
        Ok(Some(Item::BlockStart { name, start, labels }))
    }

    /// Outside brackets a value ends with its line or its block, and has an operator between any two operands.
    fn value(&mut self) -> Result<Range<usize>, Invalid> {
        let (mut start, mut end, mut follows_operand) = (None, self.at, false);
        loop {
            let ends_block = !self.blocks.is_empty() && self.is_before("}")?;
            let (token, span) = if ends_block { (Token::End, self.at..self.at) } else { self.token()? };
            match token {
                Token::LineEnd | Token::End => return start.map(|start| start..end).ok_or(Invalid(span.start)),
                Token::Word | Token::Template | Token::Brackets('{') if follows_operand => {
                    return Err(Invalid(span.start));
                }
                Token::Symbol(',') => return Err(Invalid(span.start)),
                _ => follows_operand = !matches!(token, Token::Symbol(_)),
            }
            (start, end) = (start.or(Some(span.start)), span.end);
        }
    }

    /// The next token, with all that is nested in it. The stack is on the heap, so any depth will do.
    fn token(&mut self) -> Result<(Token, Range<usize>), Invalid> {
        self.skip_blanks()?;
        let (start, mut open) = (self.at, Vec::new());
        let token = self.step_in_code(&mut open)?;
        while let Some(innermost) = open.last().copied() {
            match innermost {
                _ if self.rest().is_empty() => return Err(Invalid(start)),
                Open::Code { .. } => self.skip_blanks().and_then(|()| self.step_in_code(&mut open).map(drop))?,
                Open::Quotes => self.step_in_quotes(&mut open)?,
                Open::Heredoc { marker } => self.step_in_heredoc(marker, &mut open),
            }
        }
        Ok((token, start..self.at))
    }

    fn step_in_code(&mut self, open: &mut Vec<Open<'a>>) -> Result<Token, Invalid> {
        if let Some(marker) = self.heredoc_start() {
            open.push(Open::Heredoc { marker });
            return Ok(Token::Template);
        }
        let (start, word) = (self.at, word_at(self.rest()));
        if !word.is_empty() {
            self.at += word.len();
            return Ok(Token::Word);
        }
        let Some(next) = self.next_char() else { return Ok(Token::End) };
        match next {
            '\n' => Ok(Token::LineEnd),
            '\r' if self.eat("\n") => Ok(Token::LineEnd),
            '"' => {
                open.push(Open::Quotes);
                Ok(Token::Template)
            }
            '(' | '[' | '{' => {
                let closer = [('(', ')'), ('[', ']')].iter().find(|pair| pair.0 == next).map_or('}', |pair| pair.1);
                open.push(Open::Code { closer });
                Ok(Token::Brackets(next))
            }
            ')' | ']' | '}' => match open.pop() {
                Some(Open::Code { closer }) if closer == next => Ok(Token::Symbol(next)),
                _ => Err(Invalid(start)),
            },
            _ if "=!<>+-*/%&|?:.,~".contains(next) => Ok(Token::Symbol(next)),
            _ => Err(Invalid(start)),
        }
    }

    fn step_in_quotes(&mut self, open: &mut Vec<Open<'a>>) -> Result<(), Invalid> {
        if !self.enter_interpolation(open) {
            match self.next_char() {
                Some('"') => drop(open.pop()),
                Some('\\') => drop(self.next_char()),
                Some('\n') => return Err(Invalid(self.at - 1)),
                _ => {}
            }
        }
        Ok(())
    }

    fn step_in_heredoc(&mut self, marker: &str, open: &mut Vec<Open<'a>>) {
        if self.text[..self.at].ends_with('\n')
            && let Some((line, _)) = self.rest().split_once('\n')
            && line.trim() == marker
        {
            self.at += line.trim_end_matches('\r').len();
            open.pop();
        } else if !self.enter_interpolation(open) {
            self.next_char();
        }
    }

    /// Moves past `${` or `%{`, or past the doubled forms that stand for those as text.
    fn enter_interpolation(&mut self, open: &mut Vec<Open<'a>>) -> bool {
        if self.eat("${") || self.eat("%{") {
            open.push(Open::Code { closer: '}' });
            return true;
        }
        self.eat("$${") || self.eat("%%{")
    }

    /// Moves past the first line of a heredoc, and returns its marker.
    fn heredoc_start(&mut self) -> Option<&'a str> {
        let rest = self.rest().strip_prefix("<<")?;
        let rest = rest.strip_prefix('-').unwrap_or(rest);
        let (marker, rest) = rest.split_at(word_at(rest).len());
        let rest = rest.strip_prefix("\r\n").or(rest.strip_prefix('\n')).filter(|_| !marker.is_empty())?;
        self.at = self.text.len() - rest.len();
        Some(marker)
    }

    /// Spaces and comments, but not the line break that ends a comment.
    fn skip_blanks(&mut self) -> Result<(), Invalid> {
        loop {
            self.at = self.text.len() - self.rest().trim_start_matches([' ', '\t']).len();
            if self.eat("#") || self.eat("//") {
                self.at += self.rest().find('\n').unwrap_or(self.rest().len());
            } else if self.eat("/*") {
                self.at += self.rest().find("*/").ok_or(Invalid(self.at - 2))? + 2;
            } else {
                return Ok(());
            }
        }
    }

    /// Skips blanks, and tells whether one of these characters comes next.
    fn is_before(&mut self, marks: &str) -> Result<bool, Invalid> {
        self.skip_blanks().map(|()| self.rest().starts_with(|next| marks.contains(next)))
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn eat(&mut self, prefix: &str) -> bool {
        let is_next = self.rest().starts_with(prefix);
        self.at += if is_next { prefix.len() } else { 0 };
        is_next
    }

    fn next_char(&mut self) -> Option<char> {
        self.rest().chars().next().inspect(|next| self.at += next.len_utf8())
    }
}

/// The name or the digits that `text` starts with. Only within a name is a dash no operator.
fn word_at(text: &str) -> &str {
    let is_letter =
        |each: char| each.is_ascii_alphabetic() || each == '_' || !(each.is_ascii() || each.is_whitespace());
    let is_name = text.starts_with(is_letter);
    let rest =
        text.trim_start_matches(|each: char| is_letter(each) || each.is_ascii_digit() || (is_name && each == '-'));
    &text[..text.len() - rest.len()]
}
