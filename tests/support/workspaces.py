"""Looks into a workspace, or copies one for a test that will change it."""

import shutil

import nodewise


def copy_of(workspace, folder):
    return nodewise.open(shutil.copytree(workspace.path, folder / "workspace"))


def files_of(workspace):
    return {path: path.read_bytes() for path in workspace.path.rglob("*") if path.is_file()}


def job_ids(workspace):
    return [row["job_id"] for row in workspace.sql("SELECT job_id FROM jobs ORDER BY 1").rows]
