/* The handshake between collectors, holders and committers, for Spin. `./check` runs it.
 *
 * An expired manifest M references an expired blob B. Collectors race a restore of M and the commit of a
 * new manifest N that also references B. Each statement is one request to the store, or one read of its clock.
 *
 * A collector may crash anywhere, a delete may fail, and a registration may be cleared at any time, even
 * under a live collector. The clock may tick between any two statements, so both leases can expire
 * anywhere. The write of N may get no response and take effect late, even after its retry has succeeded.
 * So may the delete of B. A third holder holds the directory of B, and is granted at once if B is absent.
 * Assumed: a wave lapses only once its deletes cannot take effect.
 *
 * Each flag breaks one step, and must lose data. `./check` also defines COLLECTORS (1 or 2), HOLDERS
 * (a sum of RESTORE, PIN and DIRECTORY) and END_OF_TIME (with 0, no lease ends). With ONE_WAVE=1, one wave
 * deletes both M and B, as in the trim of a file history.
 */
#define RESTORE 1
#define PIN 2
#define DIRECTORY 4
#define WAVE_M 1
#define WAVE_B 2
#define TTL 1
#define SIGNATURE 1  /* how long a signed request can still take effect */

bool M = true, B = true, N = false;
byte now;
byte restore_ends, pin_ends;  /* as a listing of the holds shows them; 0 for no hold */
byte write_lands_before;      /* for a write of N that got no response */
byte inbox[2], wave[2];
bool registered[2];
bool directory_held;

#define add(set, bit) set = set | bit
#define live(c) (registered[c] || wave[c])
#ifdef NO_PIN_GRACE
#define GRACE 0
#else
#define GRACE SIGNATURE
#endif
#define in_force(time, restore, pin) ((time < restore -> RESTORE : 0) | (pin && time < pin + GRACE -> PIN : 0) \
    | (directory_held -> DIRECTORY : 0))

proctype clock() {
    do :: atomic { now < END_OF_TIME -> now++ } :: break od
}

inline may_die() { if :: skip :: goto died fi }

/* coordination/hold_records.py: a lease has ended only if a listing after that time shows no renewal. */
inline read_holds() {
#ifdef CLOCK_AFTER_LISTING
    time = restore_ends;
    atomic { seen = in_force(now, time, pin_ends); time = 0 }
#else
    time = now;
    atomic { seen = in_force(time, restore_ends, pin_ends); time = 0 }
#endif
}

/* sources/bucket/wave.py and coordination/attempts.py */
inline open_wave(kind) {
#ifdef POLL_BEFORE_ANNOUNCE
    add(seen, inbox[c]);  /* waves share a poll (sources/bucket/wave_group.py), but never one in progress */
#endif
#ifndef NO_ANNOUNCE
    wave[c] = kind; may_die();
#endif
#if !defined(POLL_BEFORE_ANNOUNCE)
#ifndef NO_INBOX
    add(seen, inbox[c]);
#endif
#endif
#ifndef NO_REGISTRATION_CHECK
    if :: !registered[c] -> goto died :: else fi;
#endif
    may_die()
}

proctype collector(byte c) {
    byte seen, time; bool saw_n, m_remains;
    registered[c] = true; may_die();
#ifdef MANIFESTS_BEFORE_HOLDS
    saw_n = N;
#endif
    read_holds();
    m_remains = M;
#if ONE_WAVE
    open_wave(WAVE_M | WAVE_B);
#ifndef MANIFESTS_BEFORE_HOLDS
    saw_n = N;
#endif
    if :: m_remains && !(seen & RESTORE) -> if :: M = false; m_remains = false :: skip fi :: else fi;
    may_die();
#else
    if :: m_remains ->
        open_wave(WAVE_M);
        if :: !(seen & RESTORE) -> if :: M = false; m_remains = false :: skip fi :: else fi;
        may_die(); wave[c] = 0
    :: else fi;
    open_wave(WAVE_B);
#ifndef MANIFESTS_BEFORE_HOLDS
    saw_n = N;  /* sources/bucket/revalidator.py lists the manifests again */
#endif
#endif
#ifdef NO_MANIFEST_FIRST
    m_remains = false;
#endif
    if :: !m_remains && !saw_n && !(seen & (PIN | DIRECTORY)) ->
        B = false;
        if :: B = false :: skip fi  /* a first try without a response, which arrives after its retry */
    :: else fi;
died:
    atomic { wave[c] = 0; seen = 0; saw_n = false; m_remains = false }
}

proctype stale_cleanup(byte c) {
#ifndef REUSED_NAME
    registered[c];  /* no name is registered twice, not even by a delayed write */
#endif
    registered[c] = false; inbox[c] = 0
}

/* coordination/handshake.py. The owner counts its lease from before it sends the write. */
inline notify(hold) {
    atomic { first = live(0); second = live(1) }
    if :: first -> add(inbox[0], hold) :: else fi;
    atomic { if :: second -> add(inbox[1], hold) :: else fi; first = false; second = false }
}

inline protect(hold, listed_end, kind) {
    ends = now + TTL;
    listed_end = now + TTL;
    notify(hold);
#ifdef PIN_GRANTED_IF_ABSENT
    (hold == PIN && !B) || (!(wave[0] & kind) && !(wave[1] & kind))
#elif !defined(NO_WAIT)
    !(wave[0] & kind); !(wave[1] & kind)
#endif
}

/* coordination/hold_manager.py and coordination/lease.py */
proctype restore() {
    bool first, second; byte ends;
    protect(RESTORE, restore_ends, WAVE_M);
    if :: !M -> goto over :: else fi;
    /* One renewal, for a lease that outlasts the clock. */
    if :: now < ends ->
        restore_ends = END_OF_TIME + 1;
#ifdef LATE_RENEWAL
        ends = END_OF_TIME + 1
#else
        if :: now < ends -> ends = END_OF_TIME + 1 :: else fi
#endif
    :: skip fi;
    assert(now >= ends || (M && B));
over:
    atomic { restore_ends = 0; ends = 0 }
}

/* This holder relies only on the keys that its listing of the directory returned. */
proctype directory() {
    bool first, second;
    directory_held = true;
    notify(DIRECTORY);
    if
    :: !B -> goto over
    :: !(wave[0] & WAVE_B) && !(wave[1] & WAVE_B)
    fi;
    if :: B -> assert(B) :: else fi;
over:
    directory_held = false
}

/* coordination/commit.py */
inline sign() {
#ifndef NO_PIN_DEADLINE
    if :: now >= ends -> goto over :: else fi;
#endif
    lands_before = now + SIGNATURE + 1
}

proctype commit() {
    bool first, second, in_flight; byte ends, lands_before;
    protect(PIN, pin_ends, WAVE_B);
    B = true;  /* upload it again if it is missing */
    if :: atomic { sign(); write_lands_before = lands_before; in_flight = true } :: skip fi;
    atomic { sign() }
    atomic { if :: now < lands_before -> N = true; assert(B) :: else fi }
#ifdef PIN_DROPPED_IN_FLIGHT
    in_flight = false;
#endif
    if :: !in_flight -> pin_ends = 0 :: else fi;
    assert(!N || B);
    N = false;  /* superseded, and collected by a later run */
over:
    atomic { ends = 0; lands_before = 0; in_flight = false }
}

proctype network() {
end:
    atomic { now < write_lands_before -> N = true; assert(B) }
}

proctype reader() {
end:
    atomic { (M || N) && !B -> assert(false) }
}

init {
    atomic {
        run clock(); run reader();
        if :: (HOLDERS) & RESTORE -> run restore() :: else fi;
        if :: (HOLDERS) & PIN -> run commit(); run network() :: else fi;
        if :: (HOLDERS) & DIRECTORY -> run directory() :: else fi;
        run collector(0); run stale_cleanup(0);
        if :: COLLECTORS == 2 -> run collector(1); run stale_cleanup(1) :: else fi
    }
}
