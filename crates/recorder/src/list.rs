//! A list that only grows, for what a forked child inherits. It has no lock, so it is whole at
//! whatever instant another thread forks.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

pub struct List<T>(AtomicPtr<Node<T>>);

struct Node<T> {
    value: T,
    length: usize,
    older: *mut Node<T>,
}

impl<T: Sync + 'static> List<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    pub fn push(&self, value: T) -> &'static T {
        let node = Box::into_raw(Box::new(Node { value, length: 0, older: std::ptr::null_mut() }));
        let _ = self.0.fetch_update(AcqRel, Acquire, |older| {
            // SAFETY: nobody else sees `node` until the swap succeeds, and no node is ever freed.
            unsafe {
                ((*node).older, (*node).length) = (older, older.as_ref().map_or(1, |older| older.length + 1))
            };
            Some(node)
        });
        // SAFETY: the node is never freed, nor changed again.
        unsafe { &(*node).value }
    }

    pub fn len(&self) -> usize {
        self.nodes().next().map_or(0, |node| node.length)
    }

    /// Newest first.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &'static T> {
        self.nodes().map(|node| &node.value)
    }

    #[inline]
    fn nodes(&self) -> impl Iterator<Item = &'static Node<T>> {
        // SAFETY: every link is null or a published node, which is never freed or changed.
        let follow = |link: *mut Node<T>| unsafe { link.cast_const().as_ref() };
        std::iter::successors(follow(self.0.load(Acquire)), move |node| follow(node.older))
    }
}

/// One value for each owner, made at first use with no lock, which a forked child could find held.
pub struct PerOwner<T: 'static>(List<(usize, T)>);

impl<T: Sync> PerOwner<T> {
    pub const fn new() -> Self {
        Self(List::new())
    }

    pub fn get(&'static self, owner: usize, make: impl FnOnce() -> T) -> &'static T {
        // Two threads may both add one, so the oldest counts.
        let find = || self.0.iter().filter(|(known, _)| *known == owner).last();
        let (_, value) = find().unwrap_or_else(|| {
            let added = self.0.push((owner, make()));
            find().unwrap_or(added)
        });
        value
    }
}
