"""The routes and error pages of the review page."""

import logging
from math import ceil

from flask import Flask, Response, abort, make_response, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from jinja2 import StrictUndefined
from werkzeug.exceptions import HTTPException

from nbfilter.config import Config
from nbfilter.errors import StateError
from nbfilter.filter import Filter
from nbfilter.util.formatting import escape_unprintable, format_count
from nbfilter.web import auth
from nbfilter.web.charts import VERDICTS, build_charts
from nbfilter.web.database import CHART_DAYS, open_review_database
from nbfilter.web.view_models import build_card

log = logging.getLogger(__name__)

PAGE_SIZE = 20


def create_app(config: Config, mail_filter: Filter) -> Flask:
    """Return the WSGI application that shows the verdicts in `config.state` and trains `mail_filter`."""
    app = Flask(__name__)
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True, "undefined": StrictUndefined}
    app.jinja_env.finalize = _escape_control_characters
    app.add_template_filter(format_count)
    app.before_request(auth.check_host_and_origin)
    app.after_request(auth.add_security_headers)
    app.register_error_handler(Exception, _handle_error)

    @app.get("/")
    def log_in() -> Response:
        """Exchange the link's token for a cookie, and redirect so that the address bar does not show it."""
        with open_review_database(config.state) as database:
            session = auth.authenticate_token(database, request.args.get("token", ""))
        # After a click on another site, the browser would follow a redirect without the SameSite cookie.
        if request.headers.get("Sec-Fetch-Site") == "cross-site":
            notice = _render_notice("Opening", "One moment.")
            return auth.set_cookie(session, make_response(notice, {"Refresh": f"0; url={session.path}"}))
        return auth.set_cookie(session, make_response(redirect(session.path, 303)))

    @app.get("/mail/<path_secret>/")
    def list_messages(path_secret: str) -> str:
        verdict = request.args.get("show") if request.args.get("show") in VERDICTS else None
        with open_review_database(config.state, config.web) as database:
            session = auth.authenticate_request(database)
            totals, counts = database.count_by_verdict(session.user), database.list_counts(session.user)
            page_count = max(1, ceil((totals[verdict] if verdict else totals.total()) / PAGE_SIZE))
            page_number = min(max(1, request.args.get("page", 1, int)), page_count)
            records = database.list_records(session.user, verdict, (page_number - 1) * PAGE_SIZE, PAGE_SIZE)
        return render_template(
            "review.html",
            user_session=session,
            path_secret=path_secret,
            settings=config.web,
            verdicts=VERDICTS,
            selected_verdict=verdict,
            totals=totals,
            page_number=page_number,
            page_count=page_count,
            cards=[build_card(record, mail_filter) for record in records],
            chart_days=CHART_DAYS,
            charts=build_charts(counts, mail_filter.list_corrections(CHART_DAYS + 1, session.user)),
            missing_counts=mail_filter.get_status().missing_counts,
        )

    @app.post("/mail/<path_secret>/")
    def submit_label(path_secret: str) -> ResponseReturnValue:
        content_hash = request.form.get("key", b"", bytes.fromhex)
        with open_review_database(config.state, config.web) as database:
            record = database.find_record(auth.authenticate_request(database).user, content_hash)
        if not record:
            abort(404, "This message is no longer stored here. To label it, move it in your mail client.")
        match request.form.get("button"):
            case "spam" | "ham" as label:
                mail_filter.learn_parsed(content_hash, record.parsed_message, label, record.user)
            case "forget":
                mail_filter.forget_label(content_hash, record.user)
            case _:
                abort(400, "The form field “button” must be spam, ham or forget.")
        show, page, anchor = request.args.get("show"), request.args.get("page"), content_hash[:8].hex()
        url = url_for("list_messages", path_secret=path_secret, show=show, page=page, _anchor=anchor)
        return redirect(url, 303)

    return app


def _escape_control_characters(value: object) -> object:
    """Escape the control and bidi characters of a plain string that a template prints."""
    return escape_unprintable(value) if type(value) is str else value


def _render_notice(title: str, text: str | None, hint: str = "") -> str:
    return render_template("notice.html", title=title, text=text, hint=hint)


def _handle_error(error: Exception) -> ResponseReturnValue:
    if isinstance(error, HTTPException):
        title = "This page is private" if error.code == 403 else error.name
        return _render_notice(title, error.description), error.code or 500
    if isinstance(error, StateError):
        log.warning("the review page: %s", error)
        hint = "No mail was changed. If you pressed a button, press it again once this is fixed."
        return _render_notice("The filter's state is unavailable", f"{error}.", hint), 503
    # Only the type is logged, because the error message might quote mail or a token.
    log.error("the review page failed in %s: %s", request.endpoint, type(error).__name__)
    return _render_notice("Internal error", "No mail was changed. The daemon's log names the error."), 500
