PYTHON ?= python3
BIN := .venv/bin

.PHONY: run demo test test-slow test-servers test-dovecot-2.4 lint

run: .venv/.run  ## Start the filter; pass options as ARGS="--relay ..."
	exec $(BIN)/nbfilter run $(ARGS)

demo: .venv/.run
	$(BIN)/nbfilter demo

test: .venv/.dev
	$(BIN)/pytest -q -n auto --ignore tests/servers -m "not slow"

test-slow: .venv/.dev
	$(BIN)/pytest -q -n auto --ignore tests/servers -m slow

# Against real Postfix, Dovecot and mbsync, as root. A missing server is a failure.
test-servers: .venv/.dev
	$(BIN)/pytest -q -n auto tests/servers

# The Dovecot recipes against Debian 13's packages, as root. The first run builds a chroot from apt's mirror.
CHROOT ?= /var/tmp/nbfilter-trixie
MIRROR ?= $(shell apt-get indextargets --format '$$(REPO_URI)' 'Label: Debian' | head -n 1)
test-dovecot-2.4: .venv/.dev
	test -x $(CHROOT)/usr/sbin/dovecot || debootstrap --variant=minbase \
		--include=dovecot-imapd,dovecot-lmtpd,dovecot-sieve,spamc trixie $(CHROOT) $(MIRROR)
	DOVECOT_CHROOT=$(CHROOT) $(BIN)/pytest -q tests/servers/test_dovecot_recipes.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[plot,postgres,web]' --group dev
	touch $@ .venv/.run
