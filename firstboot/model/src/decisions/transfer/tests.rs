//! Transfers between disks in memory.

use std::{cell::RefCell, io, rc::Rc};

use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

use super::*;
use crate::{
    api::transfer::{Detail, Want},
    formats::{
        update::{InPart, Piece},
        volume::verity::{self, BLOCK, Tree},
    },
};

#[derive(Clone)]
struct Disk(Rc<RefCell<Vec<u8>>>);

impl Medium for Disk {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        io::Read::read_exact(&mut &self.0.borrow()[offset as usize..], buffer)
    }
}

impl Target for Disk {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        io::Write::write_all(&mut &mut self.0.borrow_mut()[offset as usize..], bytes)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

impl Disk {
    fn with(content: Vec<u8>) -> Self {
        Self(Rc::new(content.into()))
    }

    /// Makes a file with one block for each number, less a few bytes at the end.
    fn of(blocks: &[u16]) -> Self {
        let block = |number: &u16| [number.to_le_bytes(), [1, 1]].concat().repeat(BLOCK as usize / 4);
        Self::with(Vec::from_iter(blocks.iter().map(block).chain([b"the end".to_vec()])).concat())
    }

    fn blank(&self) -> Self {
        Self::with(vec![0; self.0.borrow().len()])
    }

    fn stored(&self) -> Stored<Self> {
        Stored { medium: self.clone(), offset: 0, size: self.0.borrow().len() as u64, hashes_offset: None }
    }

    fn piece(&self) -> Piece {
        let (stored, place) = (self.stored(), InPart { part: "file".to_owned(), offset: 0 });
        let hash = Tree::over(&stored.all_hashes().unwrap()).root;
        Piece { hash, size: stored.size, content: place.clone(), hashes: place }
    }

    fn answer(&self, wanted: &[Want]) -> Vec<u8> {
        check_wanted(wanted, &[self.piece()]).unwrap();
        let mut answer = Vec::new();
        wanted.iter().for_each(|want| self.stored().answer(want, &mut answer).unwrap());
        answer
    }
}

fn begin(held: Stored<Disk>, new: &Disk, target: &Disk) -> Assembly<Disk> {
    Assembly::new(Holdings::new(vec![held]), vec![(0, new.piece(), target.stored())]).unwrap()
}

/// Returns all that was asked for.
fn finish(mut assembly: Assembly<Disk>, new: &Disk, target: &Disk) -> Vec<Want> {
    let mut asked = Vec::new();
    while let wanted @ [_, ..] = &assembly.wanted()[..] {
        assembly.take(&new.answer(wanted)).unwrap();
        asked.extend_from_slice(wanted);
    }
    assert!(target.0 == new.0, "the target differs");
    asked
}

fn count(asked: &[Want], what: Detail) -> u64 {
    asked.iter().filter(|want| want.what == what).map(|want| want.blocks.end - want.blocks.start).sum()
}

#[test]
fn an_insertion_costs_its_own_blocks_and_a_few_hashes() {
    let old = Vec::from_iter(0..2000);
    let (new, old) = (Disk::of(&[&old[..700], &[5000, 5001], &old[700..]].concat()), Disk::of(&old));
    let target = new.blank();
    let asked = finish(begin(old.stored(), &new, &target), &new, &target);
    assert_eq!(count(&asked, Detail::Blocks), 2);
    assert!(count(&asked, Detail::Hashes) < 200, "{asked:?}");
    let again = new.blank();
    assert_eq!(finish(begin(new.stored(), &new, &again), &new, &again), []);
}

#[test]
fn a_damaged_block_of_the_receiver_is_sent_and_an_interrupted_transfer_resumes() {
    let new = Disk::of(&Vec::from_iter(0..1500));
    let (size, hashes) = (new.stored().size, verity::to_bytes(&new.stored().all_hashes().unwrap()));
    let (damaged, target) = (Disk::with([&new.0.borrow()[..], &hashes].concat()), new.blank());
    damaged.0.borrow_mut()[9 * BLOCK as usize] ^= 1;
    let held = Stored { medium: damaged, offset: 0, size, hashes_offset: Some(size) };
    let asked = finish(begin(held, &new, &target), &new, &target);
    assert_eq!(asked, [Want { piece: 0, what: Detail::Blocks, blocks: 9..10 }]);

    let (nothing, target) = (Disk::of(&[]), new.blank());
    let mut first = begin(nothing.stored(), &new, &target);
    (0..3).for_each(|_| first.take(&new.answer(&first.wanted())).unwrap());
    assert_eq!(count(&finish(begin(nothing.stored(), &new, &target), &new, &target), Detail::Blocks), 1500 - 1024);
}

#[test]
fn a_volume_is_intact_only_if_its_blocks_and_its_tree_are() {
    let content = Disk::of(&[1, 2, 3]).0.borrow()[..3 * BLOCK as usize].to_vec();
    let tree = Tree::over(&verity::block_hashes(&content[..], 3 * BLOCK).unwrap());
    for damaged in [None, Some(2 * BLOCK), Some(4 * BLOCK)] {
        let disk = Disk::with([&content[..], &tree.bytes].concat());
        damaged.into_iter().for_each(|at| disk.0.borrow_mut()[at as usize] ^= 1);
        assert_eq!(Stored { size: 3 * BLOCK, ..disk.stored() }.is_intact_volume(tree.root), damaged.is_none());
    }
}

#[test]
fn a_request_outside_the_update_is_refused() {
    let pieces = [Piece { size: 9000 * BLOCK, ..Disk::of(&[]).piece() }];
    let want = |piece, what, start, end| Want { piece, what, blocks: start..end };
    for wanted in [
        vec![want(1, Detail::Blocks, 0, 1)],
        vec![want(0, Detail::Hashes, 2, 1)],
        vec![want(0, Detail::Blocks, 8999, u64::MAX)],
        vec![want(0, Detail::Blocks, 0, 9000)],
        vec![want(0, Detail::Outline, 0, 1); 2],
        vec![want(0, Detail::Hashes, 0, 1); 1000],
    ] {
        assert!(check_wanted(&wanted, &pieces).is_err(), "{:?}", wanted[0]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_receiver_asks_for_exactly_what_was_foreseen(old in vec(0..400_u16, 0..300), more in vec(0..400_u16, 1..20), at: Index) {
        let (head, tail) = old.split_at(at.index(old.len() + 1));
        let (new, old) = (Disk::of(&[head, &more, tail].concat()), Disk::of(&old));
        let (target, hashes) = (new.blank(), new.stored().all_hashes().unwrap());
        let asked = finish(begin(old.stored(), &new, &target), &new, &target);
        prop_assert_eq!(asked, Holdings::new(vec![old.stored()]).foresee(0, &hashes));
    }

    #[test]
    fn a_wrong_or_short_answer_never_reaches_the_target(blocks in vec(0..99_u16, 1..60), round in 0..3, at: Index, cuts: bool) {
        let (new, old) = (Disk::of(&[&blocks[..], &[100]].concat()), Disk::of(&blocks[1..]));
        let target = new.blank();
        let mut assembly = begin(old.stored(), &new, &target);
        (0..round).for_each(|_| assembly.take(&new.answer(&assembly.wanted())).unwrap());
        let mut answer = new.answer(&assembly.wanted());
        let at = at.index(answer.len());
        if cuts { answer.truncate(at) } else { answer[at] ^= 1 }
        // A wrong id in an outline only costs that run's hashes.
        let outcome = assembly.take(&answer);
        prop_assert!(matches!(outcome, Err(Failure::WrongBytes(_))) || round == 0 && !cuts);
        finish(assembly, &new, &target);
    }
}
