from django.db import models
from wagtail.api import APIField
from wagtail.models import Page


class Article(Page):
    body = models.TextField(blank=True)

    content_panels = (*Page.content_panels, "body")
    api_fields = (APIField("body", writable=True),)
