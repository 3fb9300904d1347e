"""Build .xlsx files for tests."""

import io

import openpyxl


def build_workbook(rows_by_sheet, merged_ranges=(), hidden_sheets=()):
    """Return the bytes of a workbook. `merged_ranges` are merged in every worksheet."""
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in rows_by_sheet.items():
        worksheet = workbook.create_sheet(name)
        worksheet.sheet_state = "hidden" if name in hidden_sheets else "visible"
        for row in rows:
            worksheet.append(row)
        for merged_range in merged_ranges:
            worksheet.merge_cells(merged_range)
    workbook.save(output := io.BytesIO())
    return output.getvalue()
