// How a for loop goes over the kernel's containers; see check/walks.go.
//
// Each macro sets $entry and runs the body for every entry, in one flat loop. It takes no lock, so it follows
// a link only if the other end points back. That also ends any cycle. It sets $cut where it has to stop.

macro list($head, $offset, $entry, $cut, body) {
	$at = (struct list_head *)$head;
	while (true) {
		$next = $at.next;
		if ($next == $head) {
			break;
		}
		if ($next == 0 || $next == $at || $next.prev != $at) {
			$cut = true;
			break;
		}
		$at = $next;
		$entry = (typeof($entry))((uint64)$at - $offset);
		body;
	}
}

// A link is the first word of a head or of a node. An hlist_nulls ends in an odd number.
macro hlist($head, $offset, $entry, $cut, body) {
	$link = $head;
	while (true) {
		$next = *$link;
		if ($next == 0 || ($next & 1) != 0) {
			// A node that has been taken out has no next one either.
			$cut = $link != $head && *(uint64)((struct hlist_node *)$link).pprev != $link;
			break;
		}
		if (((struct hlist_node *)$next).pprev != $link) {
			$cut = true;
			break;
		}
		$link = $next;
		$entry = (typeof($entry))($link - $offset);
		body;
	}
}

// A node's colour is in the low bits of the pointer to its parent.
macro rbtree($head, $offset, $entry, $cut, body) {
	$root = ((struct rb_root *)$head).rb_node;
	$at = $root;
	$from = (struct rb_node *)0;
	$climbing = false;
	while ($at != 0) {
		$parent = (struct rb_node *)($at.__rb_parent_color & ~(uint64)3);
		if ($climbing ? $from != $at.rb_left && $from != $at.rb_right : $from != $parent) {
			$cut = true;
			break;
		}
		$node = $at;
		$is_next = $climbing ? $from == $node.rb_left : $node.rb_left == 0;
		$child = $is_next ? $node.rb_right : $climbing ? (struct rb_node *)0 : $node.rb_left;
		$climbing = $child == 0;
		$at = $climbing ? $parent : $child;
		$from = $node;
		$cut = $at == 0 && $node != $root;
		if ($is_next) {
			$entry = (typeof($entry))((uint64)$node - $offset);
			body;
		}
	}
}

// The low bits of a slot are 1 for a number, and 2 for the array's own: a node, or else a mark of at most 4096.
macro xarray($head, $offset, $entry, $cut, body) {
	$slot = (uint64)((struct xarray *)$head).xa_head;
	$root = (struct xa_node *)($slot - 2);
	$node = (struct xa_node *)0;
	$slots = sizeof($node.slots) / 8;
	$first = (uint64)0;
	$next = (uint64)0;
	$started = false;
	while (!$started || $node != 0) {
		$index = $first;
		if ($started) {
			if ($next == $slots) {
				$next = (uint64)$node.offset + 1;
				$cut = $node != $root && ($node.parent == 0 || $next > $slots);
				$node = $node == $root || $cut ? (struct xa_node *)0 : $node.parent;
				if ($node != 0) {
					$first &= ~(uint64)(($slots << $node.shift) - 1);
				}
				continue;
			}
			$index += $next << $node.shift;
			$slot = (uint64)$node.slots[$next];
			$next++;
		}
		$started = true;
		if (($slot & 3) == 2 && $slot > 4096) {
			$child = (struct xa_node *)($slot - 2);
			if ($child.parent != $node || $node != 0 && $child.offset != $next - 1) {
				$cut = true;
				break;
			}
			$node = $child;
			$first = $index;
			$next = 0;
		} else if ($slot == 0x402) { // XA_RETRY_ENTRY: the node has been taken out
			$cut = true;
			break;
		} else if ($slot != 0 && ($slot & 3) != 2 && (($slot & 1) == 0 || !is_ptr($entry.1))) {
			$entry = ($index, (typeof($entry.1))$slot);
			body;
		}
	}
}
