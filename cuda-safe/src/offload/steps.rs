//! Enter, exit and update: the table's verdict, and then the transfer.
//!
//! The table is never locked during a transfer, and a step that fails is taken back.
#![allow(unsafe_code)]

use std::ops::Range;

use super::entry::{Entry, Section};
use super::host::{Host, Place};
use super::table::{Hit, Refusal, Table};
use super::{Map, Mappings, Offload};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{Memory, Region};
use crate::raw::{checked_lock, lock};
use crate::stream::Stream;

/// Where a transfer goes, and whether the call waits for it.
#[derive(Clone, Copy)]
pub(super) struct Via<'a> {
    pub(super) stream: &'a Stream,
    pub(super) wait: bool,
}

impl Via<'_> {
    pub(super) fn end(self) -> Result<()> {
        if self.wait { self.stream.wait_for_gpu() } else { Ok(()) }
    }

    pub(super) fn download(self, host: Host<'_>, from: Region<'_>) -> Result<()> {
        host.download(self.stream, from)?;
        // One into plain memory has been waited for.
        if matches!(host.place, Place::Plain(..)) { Ok(()) } else { self.end() }
    }
}

fn refused(refusal: Refusal, Range { start, end }: Range<usize>) -> Error {
    let why = match refusal {
        Refusal::Absent => "are not present on the device; map them first".into(),
        Refusal::NotAssociated => "are not exactly those of an associated buffer".into(),
        Refusal::Overlap(entry) => {
            format!(
                "overlap the {} that are mapped at {:#x}; exit that mapping first",
                entry.len(),
                entry.start
            )
        }
    };
    Error::invalid(format!("the {} host bytes at {start:#x} {why}", end - start))
}

impl Offload {
    /// Refuses a stream that transfers cannot go on.
    pub(super) fn check_stream(&self, stream: &Stream) -> Result<()> {
        stream.check_live("mapping data")?;
        if stream.context() != self.context() {
            return Err(Error::refused(
                ErrorKind::WrongContext,
                "the stream belongs to another context than the mappings",
            ));
        }
        Ok(())
    }

    /// Whether, if it is absent, it is used where it is with no entry, outside regions too.
    pub(super) fn stays_put(&self, host: &Host<'_>) -> bool {
        host.bytes == 0 || (self.unified && matches!(host.place, Place::Tracked(_)))
    }

    /// Runs `f` on the table, and words its refusal as one of `range`.
    pub(super) fn with_table<R>(
        &self,
        range: &Range<usize>,
        f: impl FnOnce(&mut Table<Entry>) -> Result<R, Refusal>,
    ) -> Result<R> {
        let outcome = f(&mut *checked_lock(self.context().slot::<Mappings>())?);
        outcome.map_err(|why| refused(why, range.clone()))
    }

    /// Asks the table about `host`. Data that can stay where it is counts as present.
    pub(super) fn ask(
        &self,
        host: &Host<'_>,
        map: Map,
        in_place: bool,
        question: impl FnOnce(
            &mut Table<Entry>,
            &Range<usize>,
            Map,
        ) -> Result<Option<Hit<Entry>>, Refusal>,
    ) -> Result<Option<Hit<Entry>>> {
        if host.bytes == 0 {
            return Ok(None);
        }
        let (range, mut map) = (host.range(), map);
        map.present &= !in_place;
        self.with_table(&range, |table| question(table, &range, map))
    }

    /// `None` means that the data is absent, and `in_place`.
    pub(super) fn enter_via(
        &self,
        via: Via<'_>,
        map: Map,
        host: Host<'_>,
        in_place: bool,
    ) -> Result<Option<Section>> {
        self.check_stream(via.stream)?;
        let (host, stream) = (host.ready(false)?, via.stream);
        let enter = |fresh| {
            self.ask(&host, map, in_place, |table, range, map| table.enter(range, map, fresh))
        };
        let fresh;
        let mut found = enter(None)?;
        if found.is_none() && !in_place {
            let buffer = if map.copies_in() {
                // SAFETY: it is used only if the upload has covered all of it.
                let empty = unsafe { stream.uninit::<u8>(host.bytes)? };
                empty.initialise(|buffer| host.upload(stream, buffer.view().region))?
            } else {
                stream.zeros(host.bytes)?
            };
            via.end()?;
            // If another thread has entered the data meanwhile, this one is not needed.
            fresh = Entry::new(buffer);
            found = enter(Some(&fresh))?;
        }
        let Some(hit) = found else { return Ok(None) };
        let section = Section::of(&hit, &host.range());
        if hit.copy {
            let copied = host.upload(stream, section.region()).and_then(|()| via.end());
            copied.inspect_err(|_| lock(self.context().slot::<Mappings>()).undo_enter(&hit))?;
        }
        Ok(Some(section))
    }

    /// `download` copies the section out, if that is due.
    pub(super) fn exit_with(
        &self,
        stream: &Stream,
        map: Map,
        host: Host<'_>,
        download: impl FnOnce(Region<'_>) -> Result<()>,
    ) -> Result<()> {
        map.check("an exit", &[Map::FROM, Map::RELEASE, Map::DELETE])?;
        self.check_stream(stream).and_then(|()| host.ready(map.copies_out()))?;
        let found = self.ask(&host, map, self.stays_put(&host), Table::exit)?;
        let Some(hit) = found.filter(|hit| hit.copy) else { return Ok(()) };
        download(Section::of(&hit, &host.range()).region())
            .inspect_err(|_| lock(self.context().slot::<Mappings>()).undo_exit(&hit))
    }

    pub(super) fn update_via(&self, via: Via<'_>, map: Map, host: Host<'_>) -> Result<()> {
        map.check("an update", &[Map::TO, Map::FROM])?;
        self.check_stream(via.stream).and_then(|()| host.ready(map.copies_out()))?;
        let Some(section) = self.find(&host, map)? else { return Ok(()) };
        if map.copies_out() {
            return via.download(host, section.region());
        }
        host.upload(via.stream, section.region()).and_then(|()| via.end())
    }

    pub(super) fn find(&self, host: &Host<'_>, map: Map) -> Result<Option<Section>> {
        let found = self.ask(host, map, self.stays_put(host), Table::update)?;
        Ok(found.map(|hit| Section::of(&hit, &host.range())))
    }

    pub(super) fn copy_via(&self, via: Via<'_>, other: &Self, host: Host<'_>) -> Result<()> {
        self.check_stream(via.stream)?;
        let [from, to] = [other, self].map(|side| side.find(&host, Map::TO.present()));
        match (from?, to?) {
            (Some(from), Some(to)) if from.entry != to.entry => {
                via.stream.copy_tracked(from.region(), to.region())?;
            }
            (None, Some(to)) => host.upload(via.stream, to.region())?,
            (Some(from), None) => host.download(via.stream, from.region())?,
            _ => {}
        }
        via.end()
    }
}
