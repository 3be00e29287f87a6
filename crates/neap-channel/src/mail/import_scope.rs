use std::cell::RefCell;
use std::sync::{Arc, Weak};

thread_local! {
    static CURRENT: RefCell<Weak<()>> = const { RefCell::new(Weak::new()) };
}

/// The time in which a server's loops start the connections of a predecessor. It ends when its last
/// clone is dropped, and no loop may deliver mail to those connections before that.
///
/// A connection that joins a [`Group`](crate::Group) in this scope also gets the broadcasts that
/// were made earlier in it, because it was a member in the predecessor all along.
#[derive(Debug, Clone, Default)]
pub struct ImportScope(Arc<()>);

impl ImportScope {
    /// Runs `import` in this scope.
    pub fn enter<T>(&self, import: impl FnOnce() -> T) -> T {
        struct Exit;

        impl Drop for Exit {
            fn drop(&mut self) {
                CURRENT.take();
            }
        }

        CURRENT.set(Arc::downgrade(&self.0));
        let _exit = Exit;
        import()
    }

    pub(super) fn current() -> Option<Self> {
        // A group may be used in the destructor of another thread-local value.
        CURRENT.try_with(|current| current.borrow().upgrade()).ok()?.map(Self)
    }
}

/// A group's broadcasts in an [`ImportScope`], kept for the loops that have no member yet.
pub(super) struct EarlyBroadcasts<E> {
    scope: Weak<()>,
    pub(super) events: Vec<E>,
}

impl<E> EarlyBroadcasts<E> {
    pub(super) fn new(scope: &ImportScope) -> Self {
        Self { scope: Arc::downgrade(&scope.0), events: Vec::new() }
    }

    pub(super) fn is_over(&self) -> bool {
        self.scope.strong_count() == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mail::{Content, Group, Handle, Inbox, Mailbox};

    /// Two connections of one loop.
    fn connections() -> ([Handle<u8>; 2], Inbox<u8>) {
        let mailbox = Arc::new(Mailbox::new(100));
        ([0, 1].map(|key| Handle::new(mailbox.clone(), key)), Inbox::new(mailbox))
    }

    fn events(mut inbox: Inbox<u8>) -> [Vec<u8>; 2] {
        let mut events = [Vec::new(), Vec::new()];
        inbox.deliver_all(|key, mail| {
            events[key as usize].extend(mail.map(|mail| match mail.0 {
                Content::Event(event) => event,
                other => panic!("unexpected {other:?}"),
            }));
        });
        events
    }

    #[test]
    fn each_that_joins_in_the_scope_gets_all_its_broadcasts_once_and_in_order() {
        let (group, scope) = (Group::new(), ImportScope::default());
        let (([leaver, a], first), ([b, outsider], second)) = (connections(), connections());
        group.broadcast(0).unwrap();
        scope.enter(|| {
            group.broadcast(1).unwrap();
            group.join(leaver.clone());
            group.leave(&leaver);
            group.broadcast(2).unwrap();
            group.join(a);
        });
        group.broadcast(3).unwrap();
        scope.enter(|| group.join(b));
        group.join(outsider);
        group.broadcast(4).unwrap();
        assert_eq!(events(first), [vec![], vec![1, 2, 3, 4]]);
        assert_eq!(events(second), [vec![1, 2, 3, 4], vec![4]]);
    }

    #[test]
    fn a_group_lets_go_of_the_broadcasts_after_the_scope() {
        let (group, event) = (Group::new(), Arc::new(()));
        ImportScope::default().enter(|| group.broadcast(event.clone()).unwrap());
        group.broadcast(event.clone()).unwrap();
        assert_eq!(Arc::strong_count(&event), 1);
    }
}
