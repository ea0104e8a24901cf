"""A Wagtail project with two tenants, each with a page tree. It writes their tokens to accounts.json."""

import json
import os
import secrets
from itertools import product
from pathlib import Path

import django
import uvicorn
from django.conf import settings
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.urls import include, path

WAGTAIL_APPS = (
    "api.v3 contrib.redirects contrib.simple_translation sites users snippets documents images search locales admin"
)
DJANGO_APPS = "auth contenttypes sessions messages staticfiles"
LANGUAGES = [("en", "English"), ("fr", "French")]
settings.configure(
    SECRET_KEY=secrets.token_hex(32),
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    INSTALLED_APPS=[
        "content",
        "wagtail_mcp",
        *(f"wagtail.{name}" for name in WAGTAIL_APPS.split()),
        "wagtail",
        "taggit",
        *(f"django.contrib.{name}" for name in DJANGO_APPS.split()),
    ],
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": "wagtail.db",
            "OPTIONS": {
                "transaction_mode": "IMMEDIATE",
                "timeout": 30,
                "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF",
            },
        }
    },
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ],
    MEDIA_ROOT="media",
    STATIC_URL="/static/",
    WAGTAIL_SITE_NAME="Example",
    WAGTAILADMIN_BASE_URL="http://127.0.0.1",
    LANGUAGE_CODE="en",
    LANGUAGES=LANGUAGES,
    WAGTAIL_CONTENT_LANGUAGES=LANGUAGES,
    WAGTAIL_I18N_ENABLED=True,
    WAGTAIL_ENABLE_UPDATE_CHECK=False,
    WAGTAIL_GRAVATAR_PROVIDER_URL=None,
)
django.setup()

# Wagtail's modules can be imported only after django.setup().
from django.contrib.auth.models import Group, Permission, User  # noqa: E402
from wagtail.api.v3.urls import api  # noqa: E402
from wagtail.models import APIToken, GroupPagePermission, Locale, Page  # noqa: E402

urlpatterns = [
    path("api/v3/", api.urls),
    path("mcp/", include("wagtail_mcp.urls")),
    path("admin/", include("wagtail.admin.urls")),
    path("documents/", include("wagtail.documents.urls")),
    path("", include("wagtail.urls")),
]


def create_account(tenant):
    group, user = Group.objects.create(name=tenant), User.objects.create_user(tenant)
    user.groups.add(group)
    group.permissions.set(Permission.objects.filter(codename__in=["access_admin", "submit_translation"]))
    home = Page.objects.get(depth=2, locale__language_code="en").add_child(instance=Page(title=tenant, slug=tenant))
    french_home = home.copy_for_translation(Locale.objects.get_or_create(language_code="fr")[0], copy_parents=True)
    for page, action in product([home, french_home], ["add", "change", "publish", "bulk_delete"]):
        GroupPagePermission.objects.create(group=group, page=page, permission_type=action)
    return {"token": APIToken.create_token(user=user, name="acceptance")[1], "parent_id": home.id}


call_command("makemigrations", "content", verbosity=0)
call_command("migrate", verbosity=0)
Path("accounts.json").write_text(json.dumps({"owner": create_account("acme"), "outsider": create_account("globex")}))
uvicorn.run(get_wsgi_application(), interface="wsgi", host="127.0.0.1", port=int(os.environ["PORT"]))
