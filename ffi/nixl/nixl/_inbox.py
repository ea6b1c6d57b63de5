"""The notifications that have come to an agent."""

import threading

import onesided

Notifications = dict[str, list[bytes]]


class Inbox:
    """NIXL keeps any number, and Ray sends one with each read that nobody ever takes. So a thread
    empties the agent's own inbox now and then, lest that hold the senders up for good."""

    def __init__(self, agent: onesided.Agent) -> None:
        self.agent, self.lock, self.is_closed = agent, threading.RLock(), threading.Event()
        self.kept: Notifications = {}
        threading.Thread(target=self.keep_emptying, name="nixl-inbox", daemon=True).start()

    def keep_emptying(self) -> None:
        while not self.is_closed.wait(0.1):
            self.gather()

    def gather(self) -> None:
        with self.lock:
            for sender, payload in self.agent.notifications():
                self.kept.setdefault(sender, []).append(payload)

    def move_to(self, notifications: Notifications) -> Notifications:
        with self.lock:
            self.gather()
            taken, self.kept = self.kept, {}
        for sender, payloads in taken.items():
            notifications.setdefault(sender, []).extend(payloads)
        return notifications
